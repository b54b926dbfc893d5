#include "digest/device.hpp"

#define XXH_INLINE_ALL
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "digest/cuda/table.hpp"
#include "digest/cuda_controls.hpp"
#include "digest/mix.hpp"
#include "repro/error.hpp"
#include "support/testing.hpp"

namespace repro::test::on_device {
namespace {

using digest::DeviceBatch;
using Sizes = std::vector<std::int64_t>;
using Words = std::vector<std::uint64_t>;

std::unique_ptr<DeviceBatch> open_batch(const char* library = REPRO_CUDA_ON_CPU) {
  const Setting setting("REPRO_CUDA_LIBRARY", library);
  std::string problem;
  auto batch = DeviceBatch::open(0, problem);
  INFO(problem);
  REQUIRE(batch);
  return batch;
}

const digest::cuda::Controls& controls() {
  void* entry = dlsym(dlopen(REPRO_CUDA_ON_CPU, RTLD_NOW), digest::cuda::controls_entry_point);
  return *reinterpret_cast<digest::cuda::ControlsEntry>(entry)();
}

digest::cuda::Counts counts() {
  digest::cuda::Counts now;
  controls().count(&now);
  return now;
}

void* stream(std::size_t number) {
  static std::array<char, 16> handles;
  return &handles.at(number);
}

/// Tame words hold finite numbers of like size in every float type, so that the order of additions shows.
Words noise(bool tame) {
  std::mt19937_64 random(7);
  Words words(300000);
  for (auto& word : words) word = tame ? (random() & 0x83FF83FF83FF83FF) | 0x3C003C003C003C00 : random();
  if (!tame) words[1] = words[700] = 0xFFF000007F807C00;
  return words;
}

struct View {
  digest::DType dtype;
  Sizes shape;
  Sizes strides;
  std::size_t offset = 0;  // in bytes
  bool samples = true;
};

/// Everything in a Summary, as bits. Overflowed sums are NaN on both sides, but perhaps not the same NaN.
Words bits_of(const digest::Summary& summary) {
  Words bits{summary.digest};
  for (const auto& part : {summary.samples, summary.value})
    bits.insert(bits.end(), {part.has_value(), part.value_or(0)});
  if (!summary.sketch) return bits;
  for (const double sum : summary.sketch->sums) bits.push_back(sum != sum ? 1 : std::bit_cast<std::uint64_t>(sum));
  bits.insert(bits.end(), {std::bit_cast<std::uint64_t>(summary.sketch->squares), summary.sketch->non_finite});
  return bits;
}

Words on_host(const View& view, const void* memory) {
  digest::Hasher hasher(view.dtype, view.shape, {view.offset + 5, view.samples});
  hasher.add(static_cast<const char*>(memory) + view.offset, view.shape, view.strides);
  return bits_of(hasher.finish());
}

std::optional<std::size_t> add(DeviceBatch& batch, const View& view, const void* memory, void* on = nullptr,
                               std::uint64_t form = 0) {
  const auto* data = static_cast<const char*>(memory) + view.offset;
  return batch.add(data, view.dtype, view.shape, view.strides, {view.offset + 5, view.samples}, on, form);
}

void check_views(DeviceBatch& batch, const std::vector<View>& views, const void* host, const void* device) {
  for (std::size_t i = 0; i < views.size(); ++i) REQUIRE(add(batch, views[i], device) == i);
  const auto found = batch.collect();
  REQUIRE(found.size() == views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    CAPTURE(views[i].dtype.name, views[i].shape, views[i].strides, views[i].offset);
    REQUIRE(bits_of(found[i]) == on_host(views[i], host));
  }
}

std::vector<View> all_kinds() {
  std::vector<digest::DType> dtypes = {{"three_bytes", 3}};
  for (const char* name :
       {"bool",        "uint8",           "int8",          "int16",      "uint16",        "int32",
        "uint32",      "int64",           "uint64",        "float16",    "bfloat16",      "float32",
        "float64",     "complex32",       "complex64",     "complex128", "float8_e4m3fn", "float8_e4m3fnuz",
        "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"}) {
    dtypes.push_back(the(digest::find_dtype(name)));
  }
  std::vector<View> views;
  for (const auto& dtype : dtypes) {
    for (const std::int64_t size : {0, 1, 2, 15, 257, 2048, 2049, 16384, 32768, 70001}) {
      for (const auto offset : {std::size_t{0}, dtype.size}) views.push_back({dtype, {size}, {1}, offset, size < 300});
    }
    views.insert(views.end(), {{dtype, {}, {}, 8 * dtype.size},
                               {dtype, {1, 1}, {9, 0}},
                               {dtype, {3, 0}, {0, 1}},
                               {dtype, {3001}, {1}, 1, false},
                               {dtype, {2, 33001}, {33001, 1}},
                               {dtype, {37, 129}, {1, 37}},
                               {dtype, {5, 1001}, {1024, 1}},
                               {dtype, {4, 3, 50}, {0, 100, 2}},
                               {dtype, {6, 70}, {-70, -1}, 500 * dtype.size},
                               {dtype, Sizes(8, 2), {1, 2, 4, 8, 16, 32, 64, 128}}});
  }
  return views;
}

const View small{digest::float32, {10, 1000}, {1000, 1}};

TEST_CASE("the device code hashes blocks as xxHash does") {
  const auto words = noise(false);
  const auto batch = open_batch();
  Words expected;
  for (std::int64_t size = 1; size <= 16384; size += size % 64 == 0 ? 1 : 63) {
    std::vector<char> block(std::max<std::size_t>(256, (size + 63) / 64 * 64));
    std::memcpy(block.data(), words.data(), size);
    const auto sum = digest::mix(XXH3_64bits(block.data(), block.size()) + digest::golden_ratio);
    expected.push_back(digest::fold(digest::fold(sum, size), digest::hash_type(digest::uint8, Sizes{size})));
    add(*batch, {digest::uint8, {size}, {1}, 0, false}, words.data());
  }
  Words found;
  for (const auto& summary : batch->collect()) found.push_back(summary.digest);
  CHECK(found == expected);
}

TEST_CASE("the device code gives the host's bits for every dtype, size, stride and alignment") {
  const auto words = noise(GENERATE(false, true));
  check_views(*open_batch(), all_kinds(), words.data(), words.data());
}

TEST_CASE("the device code reads nothing outside a tensor") {
  constexpr std::size_t size = 65536;
  auto* pages = static_cast<char*>(mmap(nullptr, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  REQUIRE(mprotect(pages + size, size, PROT_READ | PROT_WRITE) == 0);
  std::memcpy(pages + size, noise(true).data(), size);
  std::vector<View> views;
  for (const char* name : {"float8_e5m2", "float16", "float32", "complex128"}) {
    const auto dtype = the(digest::find_dtype(name));
    for (const std::int64_t count : {1, 3, 16, 511, 528, 2047, 4096}) {
      for (const auto offset : {size, 2 * size - count * dtype.size})
        views.push_back({dtype, {1, count}, {0, 1}, offset});
    }
  }
  check_views(*open_batch(), views, pages, pages);
  munmap(pages, 3 * size);
}

TEST_CASE("a device batch carries sums from one launch to the next") {
  const auto words = noise(true);
  // The samples leave three units of the first launch, so that it ends inside a tensor, or inside a sample.
  const View filler{digest::uint8, {digest::cuda::units_per_launch - GENERATE(4, 11)}, {1}};
  check_views(*open_batch(), {filler, {digest::float32, {2, 100001}, {100001, 1}}}, words.data(), words.data());
}

TEST_CASE("a device batch takes a few kernels and one copy, and waits and allocates for nothing else") {
  const auto words = noise(true);
  const std::vector<View> views(700, {digest::float32, {2, 9}, {9, 1}});
  check_views(*open_batch(), views, words.data(), words.data());
  const auto before = counts();
  const auto batch = open_batch();
  for (const auto& view : views) add(*batch, view, words.data(), stream(0));
  batch->launch();
  batch->send();
  CHECK(counts().waits == before.waits);
  CHECK(bits_of(batch->collect().back()) == on_host(views.back(), words.data()));
  const auto after = counts();
  CHECK(after.calls - before.calls < 30);
  CHECK(after.kernels - before.kernels == 4);
  CHECK(after.copies_back - before.copies_back == 1);
  CHECK(after.waits - before.waits == 1);
  CHECK(after.allocations == before.allocations);
  CHECK(after.unrestored == 0);
}

TEST_CASE("a kept list of jobs follows tensors that move, change, come and go") {
  const auto words = noise(true);
  const std::vector<View> kinds{{digest::float32, {}, {}, 0, false},  {digest::float32, {3, 50}, {50, 1}, 0, false},
                                {digest::uint8, {64}, {1}, 0, false}, {digest::float32, {5, 9}, {1, 5}, 0, false},
                                {digest::float32, {3, 50}, {50, 1}},  {digest::float32, {3, 0}, {0, 1}}};
  struct Tensor {
    std::size_t kind;
    std::size_t address;
  };
  std::vector<Tensor> tensors(12);
  std::mt19937 random(7);
  const auto memory_of = [&](const Tensor& it) {
    return reinterpret_cast<const char*>(words.data()) + it.address * kinds[it.kind].dtype.size;
  };
  for (int step = 0; step < 150; ++step) {
    tensors[random() % tensors.size()].address = random() % 64;
    const auto place = tensors.begin() + static_cast<std::ptrdiff_t>(random() % tensors.size());
    if (step % 4 == 1) place->kind = random() % kinds.size();
    if (step % 8 == 2) tensors.insert(place, {random() % kinds.size(), 0});
    if (step % 8 == 6) tensors.erase(place);
    const auto batch = open_batch();
    for (const auto& it : tensors) add(*batch, kinds[it.kind], memory_of(it), nullptr, it.kind + 1);
    const auto found = batch->collect();
    for (std::size_t i = 0; i < tensors.size(); ++i)
      REQUIRE(bits_of(found.at(i)) == on_host(kinds[tensors[i].kind], memory_of(tensors[i])));
  }
  // Only a job that was kept can give the first kind's result for the second.
  for (const auto& view : {kinds[0], kinds[1]}) {
    const auto batch = open_batch();
    add(*batch, view, words.data(), nullptr, 99);
    CHECK(bits_of(batch->collect().at(0)) == on_host(kinds[0], words.data()));
  }
}

TEST_CASE("device batches see tensors in the order of their streams, however late they are collected") {
  constexpr std::size_t streams = 7;
  std::vector<Words> tensors(streams, Words(5000));
  std::vector<std::unique_ptr<DeviceBatch>> batches;
  for (std::size_t step = 0; step < 3; ++step) {
    auto& batch = *batches.emplace_back(open_batch());
    for (std::size_t i = 0; i < 2 * streams; ++i) {
      controls().fill(stream(i % streams), tensors[i % streams].data(), static_cast<int>(20 * step + i), 40000);
      add(batch, small, tensors[i % streams].data(), stream(i % streams));
      if (i % 3 == 0) batch.launch();
    }
    batch.send();
  }
  for (const std::size_t step : {2, 0, 1}) {
    const auto found = batches[step]->collect();
    for (std::size_t i = 0; i < 2 * streams; ++i) {
      CHECK(bits_of(found.at(i)) == on_host(small, Words(5000, (20 * step + i) * 0x0101010101010101).data()));
    }
  }
}

TEST_CASE("device batches decline what they have no room for, and may be dropped in flight") {
  const auto words = noise(true);
  const auto batch = open_batch();
  CHECK_FALSE(add(*batch, {digest::uint8, Sizes(9, 2), {2, 4, 8, 16, 32, 64, 128, 256, 512}}, words.data()));
  CHECK_FALSE(add(*batch, small, nullptr));
  const View lone{digest::uint8, {}, {}};
  std::size_t taken = 0;
  while (add(*batch, lone, words.data())) ++taken;
  CHECK(taken == digest::cuda::jobs_per_batch - 1);
  CHECK(batch->is_full());

  const auto before = counts();
  std::vector<std::unique_ptr<DeviceBatch>> others;
  while (add(*others.emplace_back(open_batch()), small, words.data(), stream(1))) others.back()->send();
  CHECK(others.size() > 4);
  CHECK(counts().device_bytes == before.device_bytes);
  others.clear();
  const auto last = open_batch();
  check_views(*last, {lone, small}, words.data(), words.data());
  // Nothing may be left to read `words` later.
  add(*last, small, words.data(), stream(1));
  last->collect();
}

TEST_CASE("a device batch refuses a stream that is being captured, and spares the capture of another") {
  const auto words = noise(true);
  const auto late = open_batch();
  add(*late, small, words.data(), stream(2));
  const auto before = counts();
  controls().set_capturing(stream(2), true);
  const auto batch = open_batch();
  CHECK_THROWS_WITH(add(*batch, small, words.data(), stream(2)), ContainsSubstring("CUDA graph"));
  CHECK_THROWS_WITH(late->launch(), ContainsSubstring("CUDA graph"));
  check_views(*batch, {small}, words.data(), words.data());
  controls().set_capturing(stream(2), false);
  CHECK_THROWS_AS(late->collect(), Error);
  CHECK(counts().violations == before.violations);
  CHECK(counts().unrestored == 0);
}

TEST_CASE("a CUDA library that is missing or wrong is refused, with one explanation") {
  const auto [device, library, fault, words] = GENERATE(table<int, const char*, const char*, const char*>({
      {1, "/nowhere/librepro_cuda.so", "", "/nowhere/librepro_cuda.so"},
      {2, "libm.so.6", "", "is not the librepro_cuda.so"},
      {3, REPRO_CUDA_ON_CPU, "digest", "digest of a float32 tensor differs"},
      {4, REPRO_CUDA_ON_CPU, "sketch", "sketch of a float32 tensor differs"},
      {5, REPRO_CUDA_ON_CPU, "launch", "launching failed"},
      {-1, REPRO_CUDA_ON_CPU, "", "finding the device failed"},
  }));
  const Setting chosen("REPRO_CUDA_LIBRARY", library);
  const Setting faulty("REPRO_CUDA_ON_CPU_FAULT", fault);
  const auto before = counts();
  std::string problem;
  CHECK_FALSE(DeviceBatch::open(device, problem));
  CHECK_THAT(problem, ContainsSubstring(words));
  CHECK_FALSE(DeviceBatch::open(device, problem));
  CHECK(problem.empty());
  CHECK(counts().device_bytes - before.device_bytes < 16 << 20);
  CHECK(counts().unrestored == 0);
}

TEST_CASE("a forked child leaves the device alone") {
  const auto words = noise(true);
  auto batch = open_batch();
  add(*batch, small, words.data(), stream(3));
  batch->send();
  const pid_t child = fork();
  if (child == 0) {
    std::string problem;
    try {
      batch->collect();
    } catch (const Error&) {
      batch.reset();
      _exit(!DeviceBatch::open(0, problem) && !problem.empty() ? 0 : 1);
    }
    _exit(2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(bits_of(batch->collect().at(0)) == on_host(small, words.data()));
}

template <typename... Arguments>
bool cuda_call(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver && reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) == 0;
}

TEST_CASE("a real GPU gives the host's bits", "[gpu]") {
  // From this program, which may have been copied to another machine.
  const auto library = fs::read_symlink("/proc/self/exe").parent_path() / ".." / REPRO_SUPPORT_DIR / "librepro_cuda.so";
  if (!fs::exists(library)) SKIP("NOT TESTED ON A GPU: librepro_cuda.so was not built");
  void* context = nullptr;
  if (!cuda_call("cuInit", 0U) || !cuda_call("cuDevicePrimaryCtxRetain", &context, 0)) {
    SKIP("NOT TESTED ON A GPU: there is no CUDA device");
  }
  const auto words = noise(GENERATE(false, true));
  void* memory = nullptr;
  REQUIRE(cuda_call("cuCtxSetCurrent", context));
  REQUIRE(cuda_call("cuMemAlloc_v2", &memory, 8 * words.size()));
  REQUIRE(cuda_call("cuMemcpyHtoD_v2", memory, words.data(), 8 * words.size()));
  auto views = all_kinds();
  views.push_back({digest::float32, {2200, 500000}, {0, 1}});  // more than 4 GiB
  check_views(*open_batch(library.c_str()), views, words.data(), memory);
  CHECK(cuda_call("cuMemFree_v2", memory));
}

}  // namespace
}  // namespace repro::test::on_device
