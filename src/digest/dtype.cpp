#include "digest/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "digest/cuda/small_floats.hpp"

static_assert(std::endian::native == std::endian::little, "digests and logs are defined on little-endian bytes");

namespace repro::digest {
namespace {

using enum Encoding;

constexpr auto known_dtypes = std::to_array<DType>({
    digest::float32,
    digest::float64,
    digest::int64,
    digest::boolean,
    digest::uint8,
    digest::uint64,
    {"float16", 2, float16},
    {"bfloat16", 2, bfloat16},
    {"int8", 1, signed_integer},
    {"int16", 2, signed_integer},
    {"int32", 4, signed_integer},
    {"uint16", 2, unsigned_integer},
    {"uint32", 4, unsigned_integer},
    {"complex32", 4, float16, 2},
    {"complex64", 8, Encoding::float32, 2},
    {"complex128", 16, Encoding::float64, 2},
    {"float8_e4m3fn", 1, e4m3fn},
    {"float8_e4m3fnuz", 1, e4m3fnuz},
    {"float8_e5m2", 1, e5m2},
    {"float8_e5m2fnuz", 1, e5m2fnuz},
    {"float8_e8m0fnu", 1, e8m0fnu},
});

const std::array<float, 256>& float8_table(Encoding encoding) {
  constexpr auto first = static_cast<std::size_t>(e4m3fn);
  static const auto tables = [] {
    std::array<std::array<float, 256>, static_cast<std::size_t>(e8m0fnu) + 1 - first> all{};
    for (std::size_t i = 0; i < all.size(); ++i) {
      for (unsigned bits = 0; bits < 256; ++bits) all[i][bits] = from_float8(static_cast<Encoding>(first + i), bits);
    }
    return all;
  }();
  return tables[static_cast<std::size_t>(encoding) - first];
}

std::uint32_t load16(const std::byte* from, std::size_t index) {
  std::uint16_t bits = 0;
  std::memcpy(&bits, from + 2 * index, 2);
  return bits;
}

}  // namespace

std::optional<DType> find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(known_dtypes, name, &DType::name);
  return found == known_dtypes.end() ? std::nullopt : std::optional(*found);
}

void widen(Encoding encoding, const std::byte* from, std::span<float> to) {
  if (encoding == bfloat16) {
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = from_bfloat(load16(from, i));
  } else if (encoding == float16) {
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = from_half(load16(from, i));
  } else {
    const auto& table = float8_table(encoding);
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = table[static_cast<std::size_t>(from[i])];
  }
}

std::optional<double> as_number(const DType& dtype, std::uint64_t bits) {
  if (dtype.parts != 1 || dtype.encoding == opaque) return std::nullopt;
  if (dtype.encoding == signed_integer) {
    const auto unused = 64 - 8 * dtype.size;
    return static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
  }
  if (!dtype.is_floating()) return static_cast<double>(bits);
  if (dtype.encoding == Encoding::float64) return std::bit_cast<double>(bits);
  if (dtype.encoding == Encoding::float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  float value = 0;
  widen(dtype.encoding, reinterpret_cast<const std::byte*>(&bits), {&value, 1});
  return value;
}

}  // namespace repro::digest
