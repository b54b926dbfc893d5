// Floats of 16 and 8 bits as float32, exactly. These are constexpr so that device code can call them too.
#pragma once

#include <bit>
#include <cstdint>

#include "digest/dtype.hpp"

namespace repro::digest {

constexpr float from_bfloat(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

/// Free of branches and of float32 subnormals, so that it vectorizes and ignores flush-to-zero.
constexpr float from_half(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const std::uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00U ? 224U : 112U) << 23);
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>(((bits & 0x8000U) << 16) | (magnitude < 0x400U ? subnormal : normal));
}

constexpr float from_byte(std::uint32_t bits, std::uint32_t mantissa_bits, std::uint32_t bias) {
  const std::uint32_t mantissa = bits & ((1U << mantissa_bits) - 1);
  const std::uint32_t exponent = (bits & 0x7FU) >> mantissa_bits;
  const auto significand = static_cast<float>(exponent == 0 ? mantissa : mantissa + (1U << mantissa_bits));
  const auto scale = std::bit_cast<float>((127 + (exponent == 0 ? 1 : exponent) - bias - mantissa_bits) << 23);
  return bits & 0x80U ? -(significand * scale) : significand * scale;
}

constexpr float from_float8(Encoding encoding, std::uint32_t bits) {
  constexpr auto not_a_number = std::bit_cast<float>(0x7FC00000U);
  switch (encoding) {
    case Encoding::e4m3fn:
      return (bits & 0x7FU) == 0x7FU ? not_a_number : from_byte(bits, 3, 7);
    case Encoding::e4m3fnuz:
      return bits == 0x80U ? not_a_number : from_byte(bits, 3, 8);
    case Encoding::e5m2:
      return from_half(bits << 8);
    case Encoding::e5m2fnuz:
      return bits == 0x80U ? not_a_number : from_byte(bits, 2, 16);
    default:
      return bits == 0xFFU ? not_a_number : std::bit_cast<float>(bits == 0 ? 1U << 22 : bits << 23);
  }
}

}  // namespace repro::digest
