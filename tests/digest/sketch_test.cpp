#include <cfenv>
#include <cmath>
#include <limits>
#include <random>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "digest/digest.hpp"
#include "digest/team.hpp"
#include "support/testing.hpp"

namespace repro::test {
namespace {

template <typename Value>
digest::Sketch sketch_of(const std::vector<Value>& values, std::string_view dtype = "float32", std::uint64_t key = 1,
                         const digest::Kernel& kernel = digest::fastest_kernel()) {
  const auto type = the(digest::find_dtype(dtype));
  const auto bytes = std::as_bytes(std::span(values));
  digest::Hasher hasher(type, std::array{static_cast<std::int64_t>(bytes.size() / type.size)}, {key}, kernel);
  hasher.add(bytes);
  return the(hasher.finish().sketch);
}

template <typename Real>
std::vector<Real> noise(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Real> values(count);
  for (auto& value : values) value = std::normal_distribution<Real>()(random);
  return values;
}

}  // namespace

TEST_CASE("the sketch matches its test vector on every instruction set") {
  std::vector<float> values(300'001);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251) / 7;
  const digest::Sketch expected{{1439.714197769761, 861.5712910294533, 2402.142825588584, -748.857152685523,
                                 -1122.5714749395847, 7174.714320808649, -6125.571466684341, -1245.5716255754232},
                                127783854.14350006,
                                0};
  for (const auto* kernel : digest::supported_kernels()) {
    const auto sketch = sketch_of(values, "float32", 1, *kernel);
    CHECK(sketch.sums == expected.sums);
    CHECK(sketch.squares == expected.squares);
  }
}

TEST_CASE("all instruction sets give the same sketch of floats and doubles") {
  const std::size_t count = GENERATE(1, 15, 16, 255, 2048, 2049, 70'001);
  for (const auto* kernel : digest::supported_kernels()) {
    CAPTURE(count, kernel->name);
    CHECK((sketch_of(noise<float>(count, 1), "float32", 1, *kernel) ==
           sketch_of(noise<float>(count, 1), "float32", 1, digest::scalar_kernel)));
    CHECK((sketch_of(noise<double>(count, 2), "float64", 1, *kernel) ==
           sketch_of(noise<double>(count, 2), "float64", 1, digest::scalar_kernel)));
  }
}

TEST_CASE("any number of threads gives the same digest and sketch") {
#ifdef _OPENMP
  const std::string dtype = GENERATE("float32", "bfloat16", "float64", "int64");
  const auto values = noise<float>(GENERATE(65'536, 400'002), 4);
  const auto bytes = std::as_bytes(std::span(values));
  const auto type = the(digest::find_dtype(dtype));
  const auto summary = [&](bool in_parallel) {
    digest::Hasher hasher(type, std::array{static_cast<std::int64_t>(bytes.size() / type.size)},
                          {1, false, in_parallel});
    hasher.add(bytes);
    return hasher.finish();
  };
  for (const int threads : {2, 3, 7}) {
    omp_set_num_threads(threads);
    REQUIRE(digest::team_size() == threads);
    CHECK(summary(true).digest == summary(false).digest);
    CHECK((summary(true).sketch == summary(false).sketch));
  }
#else
  SKIP("this needs OpenMP");
#endif
}

TEST_CASE("equal values have equal sketches whatever their dtype") {
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<std::uint16_t> brains;
  for (const float value : noise<float>(10'000, 3)) {
    brains.push_back(std::bit_cast<std::uint32_t>(value) >> 16);
    floats.push_back(std::bit_cast<float>(std::uint32_t{brains.back()} << 16));
    doubles.push_back(floats.back());
  }
  CHECK((sketch_of(floats) == sketch_of(doubles, "float64")));
  CHECK((sketch_of(floats) == sketch_of(brains, "bfloat16")));
  CHECK((sketch_of(floats) == sketch_of(floats, "complex64")));
}

TEST_CASE("the estimated distance is near the true one, also for a single column") {
  const std::size_t spacing = GENERATE(1, 512);
  const auto a = noise<float>(40'000, 4);
  int near = 0;
  for (unsigned trial = 0; trial < 200; ++trial) {
    auto b = a;
    const auto change = noise<float>(a.size() / spacing, 100 + trial);
    double squares = 0;
    for (std::size_t i = 0; i < change.size(); ++i) {
      b[i * spacing] += 1e-3F * change[i];
      squares += std::pow(b[i * spacing] - a[i * spacing], 2);
    }
    const auto sketch = sketch_of(a, "float32", trial);
    const auto ratio =
        the(relative_distance(sketch, sketch_of(b, "float32", trial))) / std::sqrt(squares / sketch.squares);
    near += ratio > 0.4 && ratio < 1.6 ? 1 : 0;
  }
  CHECK(near >= 190);
}

TEST_CASE("the sketch sees one changed last bit among a million floats") {
  auto values = noise<float>(1'000'000, 5);
  const auto before = sketch_of(values);
  values[654'321] = std::nextafter(values[654'321], 9.0F);
  CHECK(the(relative_distance(before, sketch_of(values))) > 0);
}

TEST_CASE("values that are not finite are counted apart, and trap nothing") {
  std::vector<float> values(4096, 1);
  auto zeroed = values;
  values[7] = std::numeric_limits<float>::infinity();
  values[23] = values[39] = -values[7];
  values[3000] = std::numeric_limits<float>::signaling_NaN();
  zeroed[7] = zeroed[23] = zeroed[39] = zeroed[3000] = 0;
  std::feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_INVALID);
  const auto sketch = sketch_of(values);
  const int flags = std::fetestexcept(FE_ALL_EXCEPT);
  fedisableexcept(FE_INVALID);
  CHECK(flags == 0);
  CHECK(sketch.non_finite == 4);
  CHECK(sketch.sums == sketch_of(zeroed).sums);
}

TEST_CASE("the program's rounding mode neither changes the sketch nor is changed") {
  const auto values = noise<double>(5000, 6);
  const auto usual = sketch_of(values, "float64");
  std::fesetround(FE_UPWARD);
  const auto upward = sketch_of(values, "float64");
  const volatile double tiny = 1e-30;
  const volatile double sum = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  CHECK((upward == usual));
  CHECK(sum > 1);
}

}  // namespace repro::test
