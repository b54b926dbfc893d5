// An HDF5 file driver that is safe inside someone else's process. The files are ordinary HDF5.
//
// The stock driver is not: a forked child's exit() flushes the parent's file, the descriptor and its lock leak into
// programs that the host starts, and after a failed write HDF5 cannot close the file and may crash at exit. Here only
// the process that opened a file writes to it, nothing is locked, and failures are kept from HDF5.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>

#include "log/hdf5.hpp"

namespace repro::log {

/// An open file, and the first error that writing to it met. After an error nothing more is written, so the file
/// stays as a kill at that moment would have left it.
struct RawFile {
  explicit RawFile(int open_descriptor);
  ~RawFile();
  RawFile(const RawFile&) = delete;
  RawFile& operator=(const RawFile&) = delete;

  /// Writes nothing in a forked child, or after an error.
  void write(const void* data, std::size_t count, std::uint64_t address) noexcept;
  [[nodiscard]] bool may_write() const;

  int descriptor;
  pid_t owner;
  int error = 0;
  std::uint64_t size = 0;
  /// The last rows that HDF5 wrote, and where.
  const void* last_rows = nullptr;
  std::uint64_t last_rows_address = 0;
};

/// Keep it until its file is closed: where a file holds the last reference, HDF5 frees the driver and then calls it.
Handle register_driver();

/// The name serves only in HDF5's messages.
Handle create_file(hid_t driver, const std::shared_ptr<RawFile>& raw, const char* name);
/// Opens a log, whether live, killed or packed.
Handle open_to_read(hid_t driver, const std::shared_ptr<RawFile>& raw, const char* name);

}  // namespace repro::log
