#pragma once

#include <cstdint>

namespace repro::digest {

inline constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;

/// SplitMix64's finalizer. Always inlined, so that a copy compiled for AVX2 never serves a machine without it.
[[gnu::always_inline]] constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

/// Adds a value to a running hash; the order matters.
[[gnu::always_inline]] constexpr std::uint64_t fold(std::uint64_t hash, std::uint64_t value) {
  return mix(hash ^ mix(value + golden_ratio));
}

}  // namespace repro::digest
