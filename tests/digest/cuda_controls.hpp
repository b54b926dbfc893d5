// What tests can do to the stand-in for the driver, and learn from it.
//
// Its "device memory" is the host's. Stream 0 runs its work at once, so the host's own writes are in its order. Any
// other value names a stream that runs nothing until somebody waits for it. With REPRO_CUDA_ON_CPU_FAULT set to
// "digest" or "sketch" it computes that wrongly, and with "launch" no kernel starts. With "busy", stream 0 claims to be
// behind the host, as it is in a large model.
#pragma once

#include <cstddef>

namespace repro::digest::cuda {

struct Counts {
  std::size_t calls = 0;
  std::size_t allocations = 0;
  std::size_t device_bytes = 0;
  std::size_t kernels = 0;
  std::size_t copies_back = 0;
  std::size_t waits = 0;       // of the host for a stream
  std::size_t violations = 0;  // calls that a real driver refuses, or that would spoil a capture
  int unrestored = 0;          // contexts and capture modes that this thread was left with
};

struct Controls {
  void (*set_capturing)(void* stream, bool capturing);
  /// Overwrites memory in the stream's order.
  void (*fill)(void* stream, void* data, int byte, std::size_t size);
  void (*count)(Counts* counts);
  /// From now on no kernel runs, so that only the host's work takes time.
  void (*skip_kernels)();
  /// From now on each wait writes a byte to this socket, and fails unless one comes back. -1 ends that.
  void (*wait_on)(int socket);
};

using ControlsEntry = const Controls* (*)();
inline constexpr const char* controls_entry_point = "repro_cuda_controls";

}  // namespace repro::digest::cuda
