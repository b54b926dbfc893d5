// How jobs are cut into the work of thread blocks, and what a kernel is given.
#pragma once

#include <cstdint>

#include "digest/cuda/table.hpp"
#include "digest/kernel.hpp"
#include "digest/sketch.hpp"

#ifdef __CUDACC__
#define REPRO_DEVICE __device__ __forceinline__
#define REPRO_PRAGMA(text) _Pragma(#text)
#define REPRO_UNROLL(count) REPRO_PRAGMA(unroll count)
#else
#define REPRO_DEVICE inline
#define REPRO_UNROLL(count)
#endif

// NOLINTBEGIN(modernize-avoid-c-arrays): device code reads these
namespace repro::digest::cuda {

/// A thread block takes one unit: a run of tiles, with a thread for each lane of each tile.
inline constexpr std::uint32_t threads_per_block = tiles_per_run * lane_count;

constexpr std::uint64_t divide_up(std::uint64_t count, std::uint64_t by) { return (count + by - 1) / by; }
constexpr std::uint64_t smaller(std::uint64_t a, std::uint64_t b) { return a < b ? a : b; }
constexpr std::uint64_t larger(std::uint64_t a, std::uint64_t b) { return a < b ? b : a; }

constexpr std::uint64_t tile_bytes(const Job& job) { return tile_values * job.value_bytes; }
constexpr std::uint64_t unit_bytes(const Job& job) { return tiles_per_run * tile_bytes(job); }
constexpr std::uint64_t units_per_row(const Job& job) { return divide_up(job.row_bytes, unit_bytes(job)); }
constexpr std::uint64_t unit_count(const Job& job) { return job.rows * units_per_row(job); }

static_assert(tiles_per_run * tile_values % block_bytes == 0, "a unit must hold whole blocks of the digest");

/// XXH3's default secret, as the words that its long-input path reads, and its first accumulators.
struct Keys {
  std::uint64_t stripes[24];
  std::uint64_t last_stripe[8];
  std::uint64_t merge[8];
  std::uint64_t start[8];
};

/// What one unit adds to its row.
struct Partial {
  std::uint64_t blocks;
  Sums sums;
};

/// The argument of both kernels. A launch covers the units from `first_unit` on, whichever jobs they belong to.
struct Launch {
  const Keys* keys;
  const Job* jobs;
  Partial* partials;
  Result* results;
  std::uint64_t first_unit;
  std::uint32_t units;
  std::uint32_t job_count;
};

inline constexpr const char* hash_kernel = "repro_hash_units";   // a thread block for each unit
inline constexpr const char* total_kernel = "repro_total_jobs";  // a thread block for each job

}  // namespace repro::digest::cuda
// NOLINTEND(modernize-avoid-c-arrays)
