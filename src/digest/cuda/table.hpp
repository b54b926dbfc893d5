// What DeviceBatch and librepro_cuda.so say to each other. It is plain C, since another compiler may build either.
#pragma once

#include <cstddef>
#include <cstdint>

#include "digest/dtype.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): device code reads these
namespace repro::digest::cuda {

inline constexpr std::uint32_t max_rank = 8;
inline constexpr std::uint32_t jobs_per_batch = 16384;
inline constexpr std::uint32_t units_per_launch = 8192;
inline constexpr std::size_t probe_bytes = std::size_t{1} << 19;

/// Where a tensor's bytes lie: in unbroken chunks, over which `rank` dimensions step, innermost first.
struct Layout {
  std::uint64_t address;
  std::uint64_t chunk_bytes;
  std::uint64_t sizes[max_rank];
  std::int64_t strides[max_rank];  // in bytes
  std::uint32_t rank;
  std::uint32_t grain;  // 1, 2, 4 or 8; it divides the address, a chunk, a row and every stride
};

/// Cuts a tensor into rows, and adds up their digests. There is one row, or one for each sample; none is empty.
struct Job {
  Layout layout;
  std::uint64_t rows;
  std::uint64_t row_bytes;
  std::uint64_t type;  // hash_type of a row
  std::uint64_t sketch_key;
  std::uint64_t first_unit;  // the library numbers the units of the jobs that it launches together
  std::uint32_t result;      // the index among the batch's results
  std::uint8_t value_bytes;  // 1, 2, 4 or 8; it sets the size of a tile, also where there is no sketch
  Encoding encoding;         // opaque for no sketch
};

struct Sums {
  double values[9];  // the eight signed sums, and the squares
  std::uint64_t non_finite;
};

struct Result {
  std::uint64_t digest;
  std::uint64_t open_row;  // the sum so far of a row that goes on in the next launch
  std::uint64_t first_word;
  Sums sums;
};

struct Device;
/// The memory and the copy stream that one batch borrows.
struct Slot;

/// Null for success; otherwise a message that lasts until the thread's next call.
using Failure = const char*;

/// No function throws, and each leaves the thread's context and capture mode as it found them.
struct Table {
  /// To be called once for each device, which then lasts as long as the process.
  Failure (*open)(int ordinal, Device** device);
  /// Puts up to `probe_bytes` on the device for the self-check, and names a stream that nobody else uses.
  Failure (*upload_probe)(Device* device, const void* data, std::size_t size, const void** address, void** stream);
  Failure (*is_capturing)(Device* device, void* stream, bool* capturing);
  Failure (*is_mapped)(Device* device, const void* address, bool* mapped);
  /// Waits for the stream, which must not be capturing.
  Failure (*read)(Device* device, void* stream, const void* address, std::size_t size, void* to);
  /// Gives null where all slots are in use.
  Failure (*acquire)(Device* device, Slot** slot);
  /// A slot takes `jobs_per_batch` jobs in all. The stream must not be capturing.
  Failure (*launch)(Slot* slot, void* stream, const Job* jobs, std::size_t count);
  /// The results are at hand where none of the program's work comes before them.
  Failure (*send)(Slot* slot, bool* is_at_hand);
  /// The results last until the slot is released.
  Failure (*wait)(Slot* slot, const Result** results);
  /// Takes no lock and does not call the driver, so it is safe at exit and after a fork.
  void (*release)(Slot* slot);
};

/// The library's one exported function. Its number changes with anything in this file.
using Entry = const Table* (*)();
inline constexpr const char* entry_point = "repro_cuda_v3";

}  // namespace repro::digest::cuda
// NOLINTEND(modernize-avoid-c-arrays)
