// The two kernels, written as phases: `each(phase)` calls `phase(thread)` for every thread of the block, and is a
// barrier. No thread reads in a phase what another writes in it, and all that lies outside the phases is the same for
// every thread. With no shuffles and no atomics, a loop over the threads on a CPU means the same as a GPU.
#pragma once

#include <cstdint>

#include "digest/cuda/lanes.hpp"
#include "digest/cuda/xxh3.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): shared memory
namespace repro::digest::cuda {

inline constexpr std::uint32_t most_blocks = tiles_per_run * tile_values * sizeof(double) / block_bytes;
/// A tile's threads hash this much at a time and then sketch it, while it is still in the cache.
inline constexpr std::uint32_t stretch_bytes = lane_count / accumulators * segment_bytes;

static_assert(tile_values % stretch_bytes == 0 && stretch_bytes % (group_values * sizeof(double)) == 0);
static_assert(most_blocks * accumulators <= threads_per_block);

struct UnitMemory {
  std::uint64_t segments[most_blocks * segments_per_block][accumulators];
  std::uint64_t chained[most_blocks][accumulators];
  std::uint64_t blocks[most_blocks];
  Lane lanes[tiles_per_run][lane_count];
  Sums tiles[tiles_per_run];
};

struct Unit {
  const Keys& keys;
  const Job& job;
  std::uint64_t row_start;  // the row's logical offset in the tensor
  std::uint64_t start;      // the unit's offset in the row
  std::uint32_t size;
};

REPRO_DEVICE Unit find_unit(const Launch& launch, std::uint64_t number) {
  std::uint32_t low = 0;
  for (std::uint32_t high = launch.job_count; high - low > 1;) {
    const std::uint32_t middle = (low + high) / 2;
    if (launch.jobs[middle].first_unit <= number) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const Job& job = launch.jobs[low];
  std::uint64_t row = number - job.first_unit;
  const auto start = take_digit(row, units_per_row(job)) * unit_bytes(job);
  const auto size = static_cast<std::uint32_t>(smaller(job.row_bytes - start, unit_bytes(job)));
  return {*launch.keys, job, row * job.row_bytes, start, size};
}

/// `reader` starts at the stretch, which lies at `offset` in the unit.
template <std::uint32_t ValueBytes, typename Reader>
REPRO_DEVICE void read_stretch(const Unit& unit, const Reader& reader, std::uint32_t offset, std::uint32_t lane,
                               Lane& sums, UnitMemory& memory) {
  const std::uint32_t within = lane / accumulators * segment_bytes;
  if (const std::uint32_t segment = offset + within; segment < unit.size) {
    const std::uint32_t in_block = segment % block_bytes;
    const auto left = (padded_size(unit.size, segment - in_block) - in_block) / stripe_bytes;
    memory.segments[segment / segment_bytes][lane % accumulators] =
        segment_sum(unit.keys, reader, within, left, lane % accumulators);
  }
  if (unit.job.encoding == Encoding::opaque) return;
  constexpr std::uint32_t group_bytes = group_values * ValueBytes;
  constexpr std::uint32_t tile_size = tile_values * ValueBytes;
  const auto tile = (unit.start + offset) / tile_size;
  REPRO_UNROLL(1)
  for (std::uint32_t at = 0; at < stretch_bytes && reader.has(at); at += group_bytes) {
    add_group<ValueBytes>(unit.job, reader, at, tile, (offset + at) % tile_size / group_bytes, lane, sums);
  }
}

template <std::uint32_t ValueBytes>
REPRO_DEVICE void read_tile(const Unit& unit, std::uint32_t tile, std::uint32_t lane, UnitMemory& memory) {
  constexpr std::uint32_t tile_size = tile_values * ValueBytes;
  const Layout& layout = unit.job.layout;
  Lane sums{};
  REPRO_UNROLL(1)
  for (auto offset = tile * tile_size; offset < smaller((tile + 1) * tile_size, unit.size); offset += stretch_bytes) {
    const auto start = unit.row_start + unit.start + offset;
    if (layout.rank == 0 && (layout.address + start) % alignof(Pair) == 0 && offset + stretch_bytes <= unit.size) {
      read_stretch<ValueBytes>(unit, DenseReader{layout.address + start}, offset, lane, sums, memory);
    } else {
      const GatherReader reader{layout, start, unit.row_start + unit.job.row_bytes};
      read_stretch<ValueBytes>(unit, reader, offset, lane, sums, memory);
    }
  }
  memory.lanes[tile][lane] = sums;
}

REPRO_DEVICE void chain_segments(const Unit& unit, std::uint32_t block, std::uint32_t accumulator, UnitMemory& memory) {
  const auto count = divide_up(padded_size(unit.size, block * block_bytes), segment_bytes);
  std::uint64_t value = unit.keys.start[accumulator];
  for (std::uint32_t i = 0; i < count; ++i) {
    if (i > 0) value = scramble(unit.keys, value, accumulator);
    value += memory.segments[block * segments_per_block + i][accumulator];
  }
  memory.chained[block][accumulator] = value;
}

REPRO_DEVICE void join_lanes(const Unit& unit, std::uint32_t tile, std::uint32_t lane, UnitMemory& memory) {
  const Lane* lanes = memory.lanes[tile];
  Sums& sums = memory.tiles[tile];
  if (lane < 8) {
    const auto rotation = TileWords(unit.job.sketch_key, unit.start / tile_bytes(unit.job) + tile)[sign_words] % 8;
    sums.values[(lane + rotation) % 8] = lanes[lane].sum + lanes[lane + 8].sum;
  } else if (lane == 8) {
    double squares = 0;
    std::uint64_t non_finite = 0;
    for (std::uint32_t i = 0; i < lane_count; ++i) {
      squares += lanes[i].squares;
      non_finite += lanes[i].non_finite;
    }
    sums.values[8] = squares;
    sums.non_finite = non_finite;
  }
}

/// Threads 0 to 9 each add one field of `count` sums to `total`, in order.
REPRO_DEVICE void add_sums(const Sums* sums, std::uint32_t count, std::uint32_t thread, Sums& total) {
  if (thread < 9) {
    double value = total.values[thread];
    for (std::uint32_t i = 0; i < count; ++i) value += sums[i].values[thread];
    total.values[thread] = value;
  } else if (thread == 9) {
    std::uint64_t non_finite = total.non_finite;
    for (std::uint32_t i = 0; i < count; ++i) non_finite += sums[i].non_finite;
    total.non_finite = non_finite;
  }
}

/// The first thread of the second warp, which works beside those of `add_sums`.
inline constexpr std::uint32_t digest_thread = 32;

template <typename Each>
REPRO_DEVICE void hash_unit(const Launch& launch, std::uint32_t index, UnitMemory& memory, Each each) {
  const Unit unit = find_unit(launch, launch.first_unit + index);
  const auto blocks = static_cast<std::uint32_t>(divide_up(unit.size, block_bytes));
  const auto tiles = static_cast<std::uint32_t>(divide_up(unit.size, tile_bytes(unit.job)));
  Partial& partial = launch.partials[index];
  each([&](std::uint32_t thread) {
    const std::uint32_t tile = thread / lane_count;
    const std::uint32_t lane = thread % lane_count;
    if (tile >= tiles) return;
    if (unit.job.value_bytes == 8) read_tile<8>(unit, tile, lane, memory);
    if (unit.job.value_bytes == 4) read_tile<4>(unit, tile, lane, memory);
    if (unit.job.value_bytes == 2) read_tile<2>(unit, tile, lane, memory);
    if (unit.job.value_bytes == 1) read_tile<1>(unit, tile, lane, memory);
  });
  each([&](std::uint32_t thread) {
    if (thread / accumulators < blocks) chain_segments(unit, thread / accumulators, thread % accumulators, memory);
    if (thread / lane_count < tiles) join_lanes(unit, thread / lane_count, thread % lane_count, memory);
  });
  each([&](std::uint32_t thread) {
    if (thread == digest_thread) partial.sums = {};
    if (thread >= blocks) return;
    const auto hash = merge(unit.keys, memory.chained[thread], padded_size(unit.size, thread * block_bytes));
    memory.blocks[thread] = mix(hash + (unit.start / block_bytes + thread + 1) * golden_ratio);
  });
  each([&](std::uint32_t thread) {
    add_sums(memory.tiles, tiles, thread, partial.sums);
    if (thread != digest_thread) return;
    std::uint64_t sum = 0;
    for (std::uint32_t i = 0; i < blocks; ++i) sum += memory.blocks[i];
    partial.blocks = sum;
  });
}

/// Partials pass through here, so that all threads load what a few must add in order.
struct JobMemory {
  std::uint64_t blocks[threads_per_block];
  Sums sums[threads_per_block];
};

/// `number` is that of the first of the `count` units, within the job.
REPRO_DEVICE void add_blocks(const Job& job, std::uint64_t number, const std::uint64_t* blocks, std::uint32_t count,
                             Result& result) {
  const auto per_row = units_per_row(job);
  auto left = per_row - take_digit(number, per_row);
  auto digest = result.digest;
  auto row = result.open_row;
  for (std::uint32_t i = 0; i < count; ++i) {
    row += blocks[i];
    if (--left > 0) continue;
    digest += fold(fold(row, job.row_bytes), job.type);
    row = 0;
    left = per_row;
  }
  result.digest = digest;
  result.open_row = row;
}

/// Adds the job's units of this launch to its result, which carries over from one launch to the next.
template <typename Each>
REPRO_DEVICE void total_job(const Launch& launch, std::uint32_t index, JobMemory& memory, Each each) {
  const Job& job = launch.jobs[index];
  const auto begin = larger(job.first_unit, launch.first_unit);
  const auto end = smaller(job.first_unit + unit_count(job), launch.first_unit + launch.units);
  Result& result = launch.results[job.result];
  for (auto first = begin; first < end; first += threads_per_block) {
    const auto count = static_cast<std::uint32_t>(smaller(end - first, threads_per_block));
    each([&](std::uint32_t thread) {
      if (thread == 0 && first == job.first_unit) {
        result = {0, 0, GatherReader{job.layout, 0, job.row_bytes}.bits(0, 8), {}};
      }
      if (thread >= count) return;
      const Partial& partial = launch.partials[first - launch.first_unit + thread];
      memory.blocks[thread] = partial.blocks;
      memory.sums[thread] = partial.sums;
    });
    each([&](std::uint32_t thread) {
      add_sums(memory.sums, count, thread, result.sums);
      if (thread == digest_thread) add_blocks(job, first - job.first_unit, memory.blocks, count, result);
    });
  }
}

}  // namespace repro::digest::cuda
// NOLINTEND(modernize-avoid-c-arrays)
