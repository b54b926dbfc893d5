#include "digest/cuda/self_check.hpp"

#include <string>
#include <vector>

#include "digest/mix.hpp"
#include "repro/error.hpp"

namespace repro::digest::cuda {
namespace {

struct Probe {
  const char* dtype;
  std::size_t offset;  // in bytes
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  bool samples = false;
};

constexpr std::size_t wild_bytes = 65536;

/// The start is any bits, with NaNs and subnormals. The rest is of like size in every float type, so that the order
/// and the rounding of additions show.
std::vector<std::uint64_t> probe_words() {
  std::vector<std::uint64_t> words(probe_bytes / 8);
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = mix((i + 1) * golden_ratio);
    if (i >= wild_bytes / 8) words[i] = (words[i] & 0x83FF83FF83FF83FF) | 0x3C003C003C003C00;
  }
  words[0] = 0x7FF000007F807C00;
  return words;
}

std::vector<Probe> probes() {
  std::vector<Probe> all = {
      {"float32", wild_bytes, {100003}, {1}},
      // So many samples that the next tensor is split between two launches.
      {"uint8", 1, {units_per_launch - 6, 3}, {3, 1}, true},
      {"bfloat16", wild_bytes, {3, 70001}, {70001, 1}, true},
      {"float64", wild_bytes, {40001}, {1}},
      {"float64", 0, {1}, {1}},
      {"float32", wild_bytes + 4, {9001}, {1}},
      {"float16", 2, {7, 33, 65}, {1, 455, 7}, true},
      {"complex64", wild_bytes + 8, {5, 999}, {0, 2}},
      {"int64", 8, {}, {}},
  };
  for (const char* dtype : {"float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
                            "float8_e5m2fnuz", "float8_e8m0fnu"}) {
    all.push_back({dtype, 0, {16001}, {1}});
  }
  return all;
}

}  // namespace

void check_against_cpu(const Table& table, Device* device, DeviceBatch& batch) {
  const auto words = probe_words();
  const void* address = nullptr;
  void* stream = nullptr;
  if (const auto failure = table.upload_probe(device, words.data(), probe_bytes, &address, &stream)) {
    throw Error(failure);
  }
  const auto all = probes();
  std::vector<Summary> expected;
  for (const auto& probe : all) {
    const auto dtype = find_dtype(probe.dtype).value_or(uint8);
    const Extras extras{mix(expected.size() + 1), probe.samples};
    Hasher hasher(dtype, probe.shape, extras);
    hasher.add(reinterpret_cast<const std::byte*>(words.data()) + probe.offset, probe.shape, probe.strides);
    expected.push_back(hasher.finish());
    const auto* data = static_cast<const std::byte*>(address) + probe.offset;
    if (!batch.add(data, dtype, probe.shape, probe.strides, extras, stream)) throw Error("its self-check did not run");
  }
  const auto found = batch.collect();
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Summary& a = found[i];
    const Summary& b = expected[i];
    if (a.digest == b.digest && a.samples == b.samples && a.value == b.value && a.sketch == b.sketch) continue;
    throw Error(std::string("its ") + (a.sketch == b.sketch ? "digest" : "sketch") + " of a " + all[i].dtype +
                " tensor differs from the CPU's (probe " + std::to_string(i) + " of the self-check)");
  }
}

}  // namespace repro::digest::cuda
