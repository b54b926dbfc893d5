// Device code for one lane of one tile of the sketch. docs/digest.md has the definition.
#pragma once

#include <bit>
#include <cstdint>

#include "digest/cuda/readers.hpp"
#include "digest/cuda/small_floats.hpp"
#include "digest/kernel.hpp"

namespace repro::digest::cuda {

struct Lane {
  double sum;
  double squares;
  std::uint64_t non_finite;
};

template <std::uint32_t ValueBytes>
REPRO_DEVICE double decode(Encoding encoding, std::uint64_t bits) {
  const auto low = static_cast<std::uint32_t>(bits);
  if constexpr (ValueBytes == 8) {
    return std::bit_cast<double>(bits);
  } else if constexpr (ValueBytes == 4) {
    return std::bit_cast<float>(low);
  } else if constexpr (ValueBytes == 2) {
    return encoding == Encoding::bfloat16 ? from_bfloat(low) : from_half(low);
  } else {
    return from_float8(encoding, low);
  }
}

/// Adds, in order, the lane's share of the group at `offset`, which is number `group` of the tile.
template <std::uint32_t ValueBytes, typename Reader>
REPRO_DEVICE void add_group(const Job& job, const Reader& reader, std::uint32_t offset, std::uint64_t tile,
                            std::uint32_t group, std::uint32_t lane, Lane& sums) {
  constexpr std::uint64_t exponent = 0x7FF0000000000000;
  constexpr std::uint32_t share = group_values / lane_count;
  const Encoding encoding = job.encoding;
  const auto word = TileWords(job.sketch_key, tile)[4 * group + lane % 8 / 2];
  // The top bit is always the next value's sign.
  auto signs = static_cast<std::uint32_t>(word >> (32 * (lane % 2))) << (lane / 8);
  REPRO_UNROLL(Reader::unrolled)
  for (std::uint32_t i = 0; i < share; ++i, signs <<= 2) {
    const auto at = static_cast<std::uint32_t>(offset + (i * lane_count + lane) * ValueBytes);
    const auto bits = std::bit_cast<std::uint64_t>(decode<ValueBytes>(encoding, reader.bits(at, ValueBytes)));
    const bool is_finite = (bits & exponent) != exponent;
    const bool is_used = is_finite && reader.has(at);
    const auto value = std::bit_cast<double>(is_used ? bits ^ (std::uint64_t{signs >> 31} << 63) : 0);
    sums.sum += value;
    sums.squares += value * value;
    sums.non_finite += is_finite ? 0 : 1;
  }
}

}  // namespace repro::digest::cuda
