// Digests and sketches of tensors in CUDA memory, with the CPU's bits. docs/gpu.md says how it works.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "digest/digest.hpp"
#include "repro/error.hpp"

namespace repro::digest {

/// A tensor's stream is being captured into a CUDA graph. The batch is as it was.
class StreamIsCaptured : public Error {
 public:
  StreamIsCaptured() : Error("training in a CUDA graph cannot be recorded") {}
};

/// Whether tensors on the CPU take a GPU's route, which is how that is tested and timed without one.
bool cpu_is_gpu();

/// Waits for the stream. Empty where it is being captured, or the device cannot be used.
std::vector<std::byte> copy_to_host(int device, void* stream, std::span<const std::byte> memory);

/// False where the driver says that an end of this memory is not there. A kernel that read it would take the whole CUDA
/// context with it.
bool is_mapped(int device, std::span<const std::byte> memory);

/// The tensors of one step that lie on one CUDA device. Every failure throws repro::Error. Several batches may be
/// alive at once, each used by one thread at a time, and a batch may be destroyed at any point.
class DeviceBatch {
 public:
  /// Loads librepro_cuda.so on first use and checks it against the CPU, once for each device. Null where it is missing
  /// or fails that; `problem` then says why, the first time only (the caller warns, and copies to the host).
  static std::unique_ptr<DeviceBatch> open(int device, std::string& problem);

  ~DeviceBatch();
  DeviceBatch(const DeviceBatch&) = delete;
  DeviceBatch& operator=(const DeviceBatch&) = delete;

  /// Queues a tensor (strides count elements, and may be zero) and returns its index among the results; nothing where
  /// the kernel cannot take it (such as rank above 8 after merging), and the caller copies it to the host. Only the
  /// first of a row on one stream asks the driver anything: whether `stream` (a cudaStream_t) is being captured.
  ///
  /// A device keeps its lists of jobs from batch to batch. Where `form` is not zero, and the tensor at this place of
  /// the list had the same, its job stands. So it must be another for any other dtype, shape, strides or extras.
  std::optional<std::size_t> add(const void* data, const DType& dtype, Shape shape, Shape strides, const Extras& extras,
                                 void* stream, std::uint64_t form = 0);
  [[nodiscard]] bool is_full() const;
  /// Enqueues the work for all that is queued, each on its stream. After it, the caller may free or overwrite the
  /// tensors in stream order. It may be called several times a step.
  void launch();
  /// Starts the one copy back, after all launches on all streams used. Does not wait. Returns whether the device had
  /// finished the program's work, so that `collect` would wait for nothing but the hashing.
  bool send();
  /// Waits for that copy alone. Each Summary equals what Hasher gives.
  std::vector<Summary> collect();

 private:
  friend std::vector<std::byte> copy_to_host(int device, void* stream, std::span<const std::byte> memory);
  friend bool is_mapped(int device, std::span<const std::byte> memory);

  struct State;
  struct Known;
  /// Null in a forked child.
  static Known* know(int device);
  explicit DeviceBatch(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace repro::digest
