// The definition, one value at a time. The tests hold the other kernels to it.
#define XXH_INLINE_ALL
#define XXH_VECTOR 0
#include <xxhash.h>

#include <cstring>

#include "digest/kernel.hpp"

namespace repro::digest {
namespace {

std::uint64_t xxh3(const void* data, std::size_t size) { return XXH3_64bits(data, size); }

template <typename Real>
Lanes sum(const void* values, std::size_t count, TileWords words) {
  Lanes lanes{};
  for (std::size_t i = 0; i < count; ++i) {
    Real stored = 0;
    std::memcpy(&stored, static_cast<const char*>(values) + i * sizeof(Real), sizeof(Real));
    const double value = stored;
    const bool negative = (words[i / group_values * 4 + i % 8 / 2] >> (i % 2 * 32 + 31 - i / 8 % 32)) & 1U;
    lanes.sums[i % lane_count] += negative ? -value : value;
    lanes.squares[i % lane_count] += value * value;
  }
  return lanes;
}

}  // namespace

const Kernel scalar_kernel{"scalar", xxh3, sum<float>, sum<double>};

}  // namespace repro::digest
