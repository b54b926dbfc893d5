// Compiled once for each instruction set, with REPRO_KERNEL and REPRO_KERNEL_NAME saying which.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "digest/kernel.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays, portability-simd-intrinsics)
namespace repro::digest {
namespace {

using Words8 = std::uint32_t __attribute__((vector_size(32)));
using Words4 = std::uint32_t __attribute__((vector_size(16)));
using Longs4 = std::uint64_t __attribute__((vector_size(32)));
using Floats4 = float __attribute__((vector_size(16)));
using Doubles4 = double __attribute__((vector_size(32)));

constexpr std::uint32_t sign_bit = 0x80000000;

std::uint64_t xxh3(const void* data, std::size_t size) { return XXH3_64bits(data, size); }

/// Reads eight floats as doubles, with the signs applied.
[[gnu::always_inline]] inline void load_signed(const float* from, const Words8& words, Doubles4* to) {
  Words8 bits;
  std::memcpy(&bits, from, sizeof bits);
  bits ^= words & sign_bit;
#ifdef __AVX2__
  // GCC splits the portable conversion below into halves.
  const auto floats = reinterpret_cast<__m256>(bits);
  to[0] = _mm256_cvtps_pd(_mm256_castps256_ps128(floats));
  to[1] = _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1));
#else
  Floats4 halves[2];
  std::memcpy(halves, &bits, sizeof bits);
  for (int i = 0; i < 2; ++i) to[i] = __builtin_convertvector(halves[i], Doubles4);
#endif
}

[[gnu::always_inline]] inline void load_signed(const double* from, const Words8& words, Doubles4* to) {
  const Words8 signs = words & sign_bit;
  Words4 halves[2];
  std::memcpy(halves, &signs, sizeof signs);
  for (std::size_t i = 0; i < 2; ++i) {
    Longs4 bits;
    std::memcpy(&bits, from + 4 * i, sizeof bits);
    to[i] = reinterpret_cast<Doubles4>(bits ^ (__builtin_convertvector(halves[i], Longs4) << 32));
  }
}

/// The square of a float is exact as a double, so fusing changes no bit, and leaves the adders to the sums.
template <typename Real>
[[gnu::always_inline]] inline Doubles4 add_square(const Doubles4& total, const Doubles4& value) {
#ifdef __FMA__
  if constexpr (sizeof(Real) == 4) return _mm256_fmadd_pd(value, value, total);
#endif
  return total + value * value;
}

template <typename Real>
Lanes sum(const void* values, std::size_t count, TileWords tile) {
  Doubles4 sums[4] = {};
  Doubles4 squares[4] = {};
  for (std::size_t group = 0; group < count; group += group_values) {
    // Drawn here, where the scalar units have nothing else to do.
    const std::size_t first = group / group_values * 4;
    auto words = reinterpret_cast<Words8>(Longs4{tile[first], tile[first + 1], tile[first + 2], tile[first + 3]});
    const std::size_t end = count < group + group_values ? count : group + group_values;
    for (std::size_t i = group; i < end; i += lane_count) {
      prefetch_next_block(static_cast<const Real*>(values) + i, lane_count * sizeof(Real));
      Doubles4 value[4];
      for (std::size_t half = 0; half < 2; ++half) {
        load_signed(static_cast<const Real*>(values) + i + 8 * half, words, value + 2 * half);
        words += words;
      }
      for (int j = 0; j < 4; ++j) {
        sums[j] += value[j];
        squares[j] = add_square<Real>(squares[j], value[j]);
      }
    }
  }
  Lanes lanes;
  std::memcpy(lanes.sums, sums, sizeof sums);
  std::memcpy(lanes.squares, squares, sizeof squares);
  return lanes;
}

}  // namespace

const Kernel REPRO_KERNEL{REPRO_KERNEL_NAME, xxh3, sum<float>, sum<double>};

}  // namespace repro::digest
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)
