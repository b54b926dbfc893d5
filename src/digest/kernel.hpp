// The inner loops, compiled once for each instruction set. All give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace repro::digest {

inline constexpr std::size_t block_bytes = 16384;
inline constexpr std::size_t tile_values = 2048;
inline constexpr std::size_t lane_count = 16;

// NOLINTBEGIN(modernize-avoid-c-arrays): library templates must not be instantiated with another instruction set
/// Value i of a tile goes to lane i mod 16, so each lane adds in a fixed order whatever the vector width.
struct Lanes {
  double sums[lane_count];
  double squares[lane_count];
};

/// Bit 31 - (i / 8) mod 32 of words[i / 256][i mod 8] is the sign of a tile's value i.
struct Signs {
  std::uint32_t words[tile_values / 256][8];
};
// NOLINTEND(modernize-avoid-c-arrays)

struct Kernel {
  const char* name;
  std::uint64_t (*xxh3)(const void* data, std::size_t size);
  /// `count` is a multiple of 16, and at most one tile. The values need no alignment.
  Lanes (*sum_floats)(const void* values, std::size_t count, const Signs& signs);
  Lanes (*sum_doubles)(const void* values, std::size_t count, const Signs& signs);
};

extern const Kernel scalar_kernel;
extern const Kernel baseline_kernel;
extern const Kernel avx2_kernel;

/// The kernels that this processor can run, slowest first.
std::span<const Kernel* const> supported_kernels();

inline const Kernel& fastest_kernel() { return *supported_kernels().back(); }

}  // namespace repro::digest
