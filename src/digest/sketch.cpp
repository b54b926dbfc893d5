#include "digest/sketch.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace repro::digest {
namespace {

double total_squares(const Lanes& lanes) {
  return std::accumulate(std::begin(lanes.squares), std::end(lanes.squares), 0.0);
}

}  // namespace

Sketch& Sketch::operator+=(const Sketch& other) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += other.sums[i];
  squares += other.squares;
  non_finite += other.non_finite;
  return *this;
}

std::optional<double> relative_distance(const Sketch& a, const Sketch& b) {
  double distance = 0;
  for (std::size_t i = 0; i < a.sums.size(); ++i) distance = std::hypot(distance, a.sums[i] - b.sums[i]);
  const double norm = std::sqrt(std::max(a.squares, b.squares));
  if (!std::isfinite(distance) || !std::isfinite(norm)) return std::nullopt;
  return norm == 0 ? 0 : distance / norm;
}

Sketcher::Sketcher(const DType& dtype, std::uint64_t key, const Kernel& kernel)
    : encoding_(dtype.encoding), value_size_(dtype.size / dtype.parts), key_(key), kernel_(&kernel) {}

template <typename Real>
void Sketcher::add_tile(const void* values, std::size_t count) {
  const auto sum = std::is_same_v<Real, float> ? kernel_->sum_floats : kernel_->sum_doubles;
  const TileWords words(key_, tiles_);
  const std::size_t padded = (count + lane_count - 1) / lane_count * lane_count;
  Lanes lanes{};
  if (padded == count) lanes = sum(values, count, words);
  auto squares = padded == count ? total_squares(lanes) : 0;
  if (padded != count || !std::isfinite(squares)) {
    std::array<Real, tile_values> copy;
    std::memcpy(copy.data(), values, count * sizeof(Real));
    std::fill(copy.begin() + count, copy.begin() + padded, Real{});
    for (auto& value : std::span(copy).first(count)) {
      if (std::isfinite(value)) continue;
      value = 0;
      ++run_.non_finite;
    }
    lanes = sum(copy.data(), padded, words);
    squares = total_squares(lanes);
  }

  // Without the rotation, a column of a matrix would always fall into one sum.
  const auto rotation = words[sign_words] % 8;
  for (std::size_t i = 0; i < 8; ++i) run_.sums[(i + rotation) % 8] += lanes.sums[i] + lanes.sums[i + 8];
  run_.squares += squares;
  if (++tiles_ % tiles_per_run == 0) {
    total_ += run_;
    run_ = {};
  }
}

void Sketcher::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t count = std::min(tile_values, bytes.size() / value_size_);
    if (encoding_ == Encoding::float64) {
      add_tile<double>(bytes.data(), count);
    } else if (encoding_ == Encoding::float32) {
      add_tile<float>(bytes.data(), count);
    } else {
      std::array<float, tile_values> wide;
      widen(encoding_, bytes.data(), std::span(wide).first(count));
      add_tile<float>(wide.data(), count);
    }
    bytes = bytes.subspan(count * value_size_);
  }
}

Sketcher Sketcher::for_run(std::uint64_t runs_ahead) const {
  auto part = *this;
  part.tiles_ += runs_ahead * tiles_per_run;
  part.total_ = {};
  return part;
}

void Sketcher::add_run(const Sketch& run) {
  total_ += run;
  tiles_ += tiles_per_run;
}

Sketch Sketcher::result() const {
  Sketch all = total_;
  return all += run_;
}

#ifdef __x86_64__
// Writing the register is slow, and seldom needed.
PlainArithmetic::PlainArithmetic() : saved_(_mm_getcsr()) {
  if ((saved_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
}
PlainArithmetic::~PlainArithmetic() {
  if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
}
#else
PlainArithmetic::PlainArithmetic() {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
}
PlainArithmetic::~PlainArithmetic() { std::fesetenv(&saved_); }
#endif

}  // namespace repro::digest
