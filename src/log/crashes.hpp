// libhdf5 can crash or spin on a file that is damaged where it has no checksum.
#pragma once

#include <cstdint>

namespace repro::log {

/// Makes such a crash, or one call that computes for 10 seconds, end the process with a message and this status. It
/// takes over signals, so it is for our own programs and never for someone else's process.
void exit_where_hdf5_crashes(int status);

struct Hdf5Activity {
  const char* file;     // null where this thread is not reading one
  std::uint64_t calls;  // goes up for as long as HDF5 returns
};

/// Safe in a signal handler.
Hdf5Activity hdf5_activity();

}  // namespace repro::log
