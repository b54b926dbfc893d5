// Device code that reads a tensor's bytes in logical order. All loads from a tensor are here.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "digest/cuda/grid.hpp"

namespace repro::digest::cuda {

struct alignas(16) Pair {
  std::uint64_t even;
  std::uint64_t odd;
};

// NOLINTBEGIN(performance-no-int-to-ptr)
template <typename Bits>
REPRO_DEVICE Bits load(std::uint64_t address) {
#ifdef __CUDACC__
  if constexpr (sizeof(Bits) == sizeof(Pair)) {
    const ulonglong2 both = __ldg(reinterpret_cast<const ulonglong2*>(address));
    return {both.x, both.y};
  } else {
    return __ldg(reinterpret_cast<const Bits*>(address));
  }
#else
  // A GPU faults where a CPU would forgive, so the tests must too.
  if (address % sizeof(Bits) != 0) std::abort();
  Bits bits;
  std::memcpy(&bits, reinterpret_cast<const void*>(address), sizeof bits);
  return bits;
#endif
}
// NOLINTEND(performance-no-int-to-ptr)

REPRO_DEVICE std::uint64_t load_bytes(std::uint64_t address, std::uint32_t size) {
  if (size == 8) return load<std::uint64_t>(address);
  if (size == 4) return load<std::uint32_t>(address);
  return size == 2 ? load<std::uint16_t>(address) : load<std::uint8_t>(address);
}

/// Divides `number` and returns the remainder. A GPU divides 32 bits several times faster than 64.
REPRO_DEVICE std::uint64_t take_digit(std::uint64_t& number, std::uint64_t base) {
  const std::uint64_t before = number;
  number =
      (number | base) >> 32 ? number / base : static_cast<std::uint32_t>(number) / static_cast<std::uint32_t>(base);
  return before - number * base;
}

REPRO_DEVICE std::uint64_t locate(const Layout& layout, std::uint64_t offset) {
  if (layout.rank == 0) return layout.address + offset;
  std::uint64_t address = layout.address + take_digit(offset, layout.chunk_bytes);
  REPRO_UNROLL(1)
  for (std::uint32_t i = 0; i < layout.rank; ++i) {
    address += take_digit(offset, layout.sizes[i]) * static_cast<std::uint64_t>(layout.strides[i]);
  }
  return address;
}

/// For bytes that all exist, lie side by side, and start at a multiple of 16.
struct DenseReader {
  static constexpr bool whole = true;
  static constexpr int unrolled = 8;
  std::uint64_t address;

  [[nodiscard]] REPRO_DEVICE bool has(std::uint32_t /*offset*/) const { return true; }
  [[nodiscard]] REPRO_DEVICE std::uint64_t bits(std::uint32_t offset, std::uint32_t size) const {
    return load_bytes(address + offset, size);
  }
  [[nodiscard]] REPRO_DEVICE Pair pair(std::uint32_t offset) const { return load<Pair>(address + offset); }
};

/// For any layout and alignment. Past the row's end it gives zeros, which pad a block.
struct GatherReader {
  static constexpr bool whole = false;
  static constexpr int unrolled = 1;
  const Layout& layout;
  std::uint64_t start;  // both are logical offsets in the tensor
  std::uint64_t row_end;

  [[nodiscard]] REPRO_DEVICE bool has(std::uint32_t offset) const { return start + offset < row_end; }
  [[nodiscard]] REPRO_DEVICE std::uint64_t bits(std::uint32_t offset, std::uint32_t size) const {
    const std::uint32_t step = layout.grain < size ? layout.grain : size;
    std::uint64_t all = 0;
    REPRO_UNROLL(1)
    for (std::uint32_t done = 0; done < size && has(offset + done); done += step) {
      all |= load_bytes(locate(layout, start + offset + done), step) << (8 * done);
    }
    return all;
  }
  [[nodiscard]] REPRO_DEVICE Pair pair(std::uint32_t offset) const { return {bits(offset, 8), bits(offset + 8, 8)}; }
};

}  // namespace repro::digest::cuda
