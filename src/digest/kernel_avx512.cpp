// Eight lanes fill a register here, so the signs are applied to doubles, whatever the values' type.
#define XXH_INLINE_ALL
#include <immintrin.h>
#include <xxhash.h>

#include "digest/kernel.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays, portability-simd-intrinsics)
namespace repro::digest {
namespace {

std::uint64_t xxh3(const void* data, std::size_t size) { return XXH3_64bits(data, size); }

[[gnu::always_inline]] inline __m512d load(const float* from) { return _mm512_cvtps_pd(_mm256_loadu_ps(from)); }
[[gnu::always_inline]] inline __m512d load(const double* from) { return _mm512_loadu_pd(from); }

template <typename Real>
Lanes sum(const void* values, std::size_t count, TileWords tile) {
  const __m512i sign_bit = _mm512_set1_epi64(INT64_MIN);
  __m512d sums[2] = {};
  __m512d squares[2] = {};
  for (std::size_t group = 0; group < count; group += group_values) {
    const auto word = [&](std::size_t index) { return static_cast<long long>(tile[group / group_values * 4 + index]); };
    __m512i words = _mm512_slli_epi64(_mm512_cvtepu32_epi64(__m256i{word(0), word(1), word(2), word(3)}), 32);
    const std::size_t end = count < group + group_values ? count : group + group_values;
    for (std::size_t i = group; i < end; i += lane_count) {
      const auto* from = static_cast<const Real*>(values) + i;
      prefetch_next_block(from, lane_count * sizeof(Real));
      for (std::size_t half = 0; half < 2; ++half) {
        const __m512d value = load(from + 8 * half);
        sums[half] += _mm512_castsi512_pd(_mm512_castpd_si512(value) ^ (words & sign_bit));
        // The square of a float is exact as a double, so fusing changes no bit.
        squares[half] =
            sizeof(Real) == 4 ? _mm512_fmadd_pd(value, value, squares[half]) : squares[half] + value * value;
        words = _mm512_slli_epi64(words, 1);
      }
    }
  }
  Lanes lanes;
  for (std::size_t half = 0; half < 2; ++half) {
    _mm512_storeu_pd(lanes.sums + 8 * half, sums[half]);
    _mm512_storeu_pd(lanes.squares + 8 * half, squares[half]);
  }
  return lanes;
}

}  // namespace

const Kernel avx512_kernel{"avx512", xxh3, sum<float>, sum<double>};

}  // namespace repro::digest
// NOLINTEND(modernize-avoid-c-arrays, portability-simd-intrinsics)
