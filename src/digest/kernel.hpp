// The inner loops, compiled once for each instruction set. All give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include "digest/mix.hpp"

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

// NOLINTEND(modernize-avoid-c-arrays)

/// So many values take their signs from the same four words.
inline constexpr std::size_t group_values = 256;
inline constexpr std::size_t sign_words = tile_values / group_values * 4;

/// A tile's pseudo-random words, from SplitMix64: first those for its signs, and then one for its rotation.
class TileWords {
 public:
  [[gnu::always_inline]] constexpr TileWords(std::uint64_t key, std::uint64_t tile)
      : state_(key + tile * (sign_words + 1) * golden_ratio) {}
  [[gnu::always_inline]] constexpr std::uint64_t operator[](std::uint64_t index) const {
    return mix(state_ + (index + 1) * golden_ratio);
  }

 private:
  std::uint64_t state_;
};

/// For use while sketching: hashing has brought this block into the cache, and memory would stand idle. Never faults.
[[gnu::always_inline]] inline void prefetch_next_block(const void* values, std::size_t size) {
  for (std::size_t line = 0; line < size; line += 64)
    __builtin_prefetch(static_cast<const char*>(values) + line + block_bytes, 0, 2);
}

struct Kernel {
  const char* name;
  std::uint64_t (*xxh3)(const void* data, std::size_t size);
  /// `count` is a multiple of 16, and at most one tile. The values need no alignment.
  Lanes (*sum_floats)(const void* values, std::size_t count, TileWords words);
  Lanes (*sum_doubles)(const void* values, std::size_t count, TileWords words);
};

extern const Kernel scalar_kernel;
extern const Kernel baseline_kernel;
extern const Kernel avx2_kernel;
extern const Kernel avx512_kernel;

/// The kernels that this processor can run, slowest first.
std::span<const Kernel* const> supported_kernels();

inline const Kernel& fastest_kernel() { return *supported_kernels().back(); }

}  // namespace repro::digest
