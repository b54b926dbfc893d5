#include "digest/digest.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "digest/mix.hpp"
#include "support/testing.hpp"

namespace repro::test {
namespace {

using Bytes = std::vector<std::byte>;
using Sizes = std::vector<std::int64_t>;

Bytes patterned(std::size_t size) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(i % 251);
  return bytes;
}

std::uint64_t digest_bytes(const Bytes& bytes, const digest::Kernel& kernel = digest::fastest_kernel()) {
  digest::Hasher hasher(digest::uint8, Sizes{std::ssize(bytes)}, {}, kernel);
  hasher.add(bytes);
  return hasher.finish().digest;
}

digest::Summary summarize(const std::vector<float>& values, const Sizes& shape) {
  digest::Hasher hasher(digest::float32, shape, {1, true});
  hasher.add(std::as_bytes(std::span(values)));
  return hasher.finish();
}

/// docs/digest.md, word for word.
std::uint64_t digest_by_definition(Bytes bytes) {
  const auto size = bytes.size();
  std::uint64_t sum = 0;
  for (std::size_t start = 0, index = 1; start < size; start += 16384, ++index) {
    const auto padded = std::clamp<std::size_t>((size - start + 63) / 64 * 64, 256, 16384);
    bytes.resize(std::max(bytes.size(), start + padded));
    sum += digest::mix(XXH3_64bits(&bytes[start], padded) + index * digest::golden_ratio);
  }
  return digest::fold(digest::fold(sum, size), digest::fold(digest::fold(XXH3_64bits("uint8", 5), 1), size));
}

}  // namespace

TEST_CASE("the digest matches its test vectors and its definition on every instruction set") {
  const auto [size, expected] = GENERATE(table<std::size_t, std::uint64_t>({{0, 0xce1d8652f09cb06b},
                                                                            {1, 0x0099a84c73bb0e56},
                                                                            {257, 0xd88870c28ef32ed8},
                                                                            {16384, 0xaa2591075020f263},
                                                                            {16385, 0x6af7c763c933b0c8},
                                                                            {1000000, 0x7c12991830d78b9c}}));
  CAPTURE(size);
  CHECK(digest_by_definition(patterned(size)) == expected);
  for (const auto* kernel : digest::supported_kernels()) CHECK(digest_bytes(patterned(size), *kernel) == expected);
}

TEST_CASE("a changed bit anywhere changes the digest") {
  // Two whole blocks and a padded one, of zeros too, where XXH3's products vanish.
  auto bytes = GENERATE(patterned(2 * digest::block_bytes + 77), Bytes(2 * digest::block_bytes + 77));
  std::set<std::uint64_t> digests{digest_bytes(bytes)};
  for (auto& byte : bytes) {
    for (unsigned bit = 0; bit < 8; ++bit) {
      byte ^= std::byte{1} << bit;
      digests.insert(digest_bytes(bytes));
      byte ^= std::byte{1} << bit;
    }
  }
  CHECK(digests.size() == 8 * bytes.size() + 1);
}

TEST_CASE("a swap of two rows changes the digest and keeps the sum of the samples") {
  // Rows of a few bytes, of one XXH3 stripe, and of exactly one block.
  const std::int64_t width = GENERATE(3, 16, 4096, 5000);
  std::vector<float> values(4 * width);
  std::iota(values.begin(), values.end(), 0.0F);
  const auto before = summarize(values, {4, width});
  std::swap_ranges(values.begin(), values.begin() + width, values.begin() + 2 * width);
  const auto swapped = summarize(values, {4, width});
  CHECK(swapped.digest != before.digest);
  CHECK(the(swapped.samples) == the(before.samples));
  std::swap(values[0], values[1]);
  CHECK(summarize(values, {4, width}).samples != before.samples);
}

TEST_CASE("the samples of micro-batches add up to those of the batch") {
  CHECK(the(summarize({1, 2}, {1, 2}).samples) + the(summarize({3, 4, 5, 6}, {2, 2}).samples) ==
        the(summarize({1, 2, 3, 4, 5, 6}, {3, 2}).samples));
}

TEST_CASE("minus zero, the shape, the dtype and trailing zeros each change the digest") {
  CHECK(summarize({0.0F, 1}, {2}).digest != summarize({-0.0F, 1}, {2}).digest);
  CHECK(summarize({0.0F}, {}).value != summarize({-0.0F}, {}).value);
  CHECK(summarize({1, 2}, {1, 2}).digest != summarize({1, 2}, {2, 1}).digest);
  CHECK(summarize({}, {0, 2}).digest != summarize({}, {0, 3}).digest);
  CHECK(digest_bytes(Bytes(3)) != digest_bytes(Bytes(4)));
  CHECK(digest::digest_of(digest::int64, Sizes{1}, Bytes(8)) != digest::digest_of(digest::float64, Sizes{1}, Bytes(8)));
}

TEST_CASE("strides change neither the digest, the sketch nor the samples") {
  std::mt19937 random(1);
  std::vector<float> memory(400'000);
  for (auto& value : memory) value = std::normal_distribution<float>()(random);
  for (int trial = 0; trial < 200; ++trial) {
    Sizes shape(3);
    Sizes strides(3);
    for (auto& size : shape) size = std::uniform_int_distribution(1, 30)(random);
    for (auto& stride : strides)
      stride = std::array<std::int64_t, 6>{0, 1, -1, shape[2], shape[1] * shape[2], 977}[random() % 6];
    const float* origin = &memory[100'000];
    std::vector<float> copy;
    for (std::int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
      copy.push_back(origin[i / shape[2] / shape[1] * strides[0] + i / shape[2] % shape[1] * strides[1] +
                            i % shape[2] * strides[2]]);
    }
    digest::Hasher hasher(digest::float32, shape, {1, true});
    hasher.add(origin, shape, strides);
    const auto strided = hasher.finish();
    const auto plain = summarize(copy, shape);
    REQUIRE(strided.digest == plain.digest);
    REQUIRE(strided.samples == plain.samples);
    REQUIRE((strided.sketch == plain.sketch));
  }
}

}  // namespace repro::test
