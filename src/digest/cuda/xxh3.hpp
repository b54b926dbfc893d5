// XXH3's long-input path as device code, for sizes that are multiples of 64. What a segment of 1 KiB adds to each of
// the eight accumulators does not depend on them, so segments are read in parallel, and only then chained.
#pragma once

#include <cstdint>

#include "digest/cuda/readers.hpp"

namespace repro::digest::cuda {

inline constexpr std::uint32_t accumulators = 8;
inline constexpr std::uint32_t stripe_bytes = 64;
inline constexpr std::uint32_t stripes_per_segment = 16;
inline constexpr std::uint32_t segment_bytes = stripes_per_segment * stripe_bytes;
inline constexpr std::uint32_t segments_per_block = block_bytes / segment_bytes;

/// The size with which the block that starts at `start` is hashed.
REPRO_DEVICE std::uint32_t padded_size(std::uint64_t row_bytes, std::uint64_t start) {
  const auto held = smaller(row_bytes - start, block_bytes);
  return static_cast<std::uint32_t>(larger(divide_up(held, stripe_bytes), 4) * stripe_bytes);
}

/// What the segment at `offset` adds to one accumulator. The block has `left` stripes from there on.
template <typename Reader>
REPRO_DEVICE std::uint64_t segment_sum(const Keys& keys, const Reader& reader, std::uint32_t offset, std::uint32_t left,
                                       std::uint32_t accumulator) {
  std::uint64_t sum = 0;
  REPRO_UNROLL(Reader::unrolled)
  for (std::uint32_t stripe = 0; stripe < stripes_per_segment; ++stripe) {
    if (!Reader::whole && stripe >= left) break;
    const Pair pair = reader.pair(offset + stripe * stripe_bytes + accumulator / 2 * 16);
    const bool is_odd = accumulator % 2 == 1;
    const bool is_last = stripe + 1 == left;
    const auto key = is_last ? keys.last_stripe[accumulator] : keys.stripes[stripe + accumulator];
    const auto keyed = (is_odd ? pair.odd : pair.even) ^ key;
    sum += (is_odd ? pair.even : pair.odd) + (keyed & 0xFFFFFFFF) * (keyed >> 32);
  }
  return sum;
}

/// Comes between two segments.
REPRO_DEVICE std::uint64_t scramble(const Keys& keys, std::uint64_t value, std::uint32_t accumulator) {
  return (value ^ (value >> 47) ^ keys.stripes[stripes_per_segment + accumulator]) * 0x9E3779B1;
}

REPRO_DEVICE std::uint64_t folded_product(std::uint64_t a, std::uint64_t b) {
#ifdef __CUDACC__
  return (a * b) ^ __umul64hi(a, b);
#else
  return (a * b) ^ static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
#endif
}

REPRO_DEVICE std::uint64_t merge(const Keys& keys, const std::uint64_t* values, std::uint64_t size) {
  std::uint64_t hash = size * 0x9E3779B185EBCA87;
  for (std::uint32_t i = 0; i < accumulators; i += 2) {
    hash += folded_product(values[i] ^ keys.merge[i], values[i + 1] ^ keys.merge[i + 1]);
  }
  hash = (hash ^ (hash >> 37)) * 0x165667919E3779F9;
  return hash ^ (hash >> 32);
}

}  // namespace repro::digest::cuda
