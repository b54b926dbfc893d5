#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace repro::digest {

enum class Encoding : std::uint8_t {
  opaque,
  boolean,
  signed_integer,
  unsigned_integer,
  float64,
  float32,
  float16,
  bfloat16,
  e4m3fn,
  e4m3fnuz,
  e5m2,
  e5m2fnuz,
  e8m0fnu,
};

/// An element type, under PyTorch's name for it. One that is not listed here is hashed as opaque bytes.
struct DType {
  std::string_view name;
  std::size_t size = 1;
  Encoding encoding = Encoding::opaque;
  std::size_t parts = 1;  // 2 for complex numbers

  [[nodiscard]] bool is_floating() const { return encoding >= Encoding::float64; }
};

inline constexpr DType boolean{"bool", 1, Encoding::boolean};
inline constexpr DType uint8{"uint8", 1, Encoding::unsigned_integer};
inline constexpr DType uint64{"uint64", 8, Encoding::unsigned_integer};
inline constexpr DType int64{"int64", 8, Encoding::signed_integer};
inline constexpr DType float32{"float32", 4, Encoding::float32};
inline constexpr DType float64{"float64", 8, Encoding::float64};

std::optional<DType> find_dtype(std::string_view name);

/// Converts floats of 16 or 8 bits, exactly.
void widen(Encoding encoding, const std::byte* from, std::span<float> to);

/// The value of one real element, given as its bits; nothing for opaque and complex types.
std::optional<double> as_number(const DType& dtype, std::uint64_t bits);

}  // namespace repro::digest
