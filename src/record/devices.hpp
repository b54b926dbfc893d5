// The tensors of one step that are hashed where they lie, on CUDA devices.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "digest/digest.hpp"

namespace repro::record {

/// A dense tensor on a CUDA device. Strides count elements.
struct OnDevice {
  const digest::DType* dtype;
  digest::Shape shape;
  digest::Shape strides;
  const void* data;
  int device;
  void* stream;
};

/// Likewise, for a `Tensor`.
struct DevicePlace {
  int device = 0;
  const void* data = nullptr;
  std::vector<std::int64_t> strides;
  void* stream = nullptr;
  std::shared_ptr<void> owner;  // keeps the memory from being reused until the work is on its stream
};

/// From now on, `around` is given each wait for a device to run. Python lets its other threads go on meanwhile.
void wait_through(void (*around)(const std::function<void()>& wait));

class Devices {
  struct Batch;

 public:
  /// Good for as long as the Devices, or what its `collect` returns.
  struct Place {
    /// Waits for the device, unless the step has been collected.
    [[nodiscard]] const digest::Summary& summary() const;

    Batch* batch;
    std::size_t index;
  };
  /// Good for ever.
  struct Ticket : Place {
    std::shared_ptr<Batch> kept;
  };

  /// Nothing where the tensor must be copied to the host instead. Throws digest::StreamIsCaptured.
  std::optional<Ticket> add(const OnDevice& tensor, const digest::Extras& extras, std::shared_ptr<void> owner);
  /// Likewise, for one that comes at every step: see `DeviceBatch::add`.
  std::optional<Place> add_again(const OnDevice& tensor, const digest::Extras& extras, std::uint64_t form);
  /// Says once in a process that this was done instead, and what it has cost.
  void warn_of_copy(std::string_view name, std::size_t bytes, std::chrono::duration<double> time) const;
  void launch();
  /// Starts the copy of the results. Nothing may be added after it. See `DeviceBatch::send`.
  bool send();
  /// Waits for the results, and leaves this empty.
  [[nodiscard]] std::vector<std::shared_ptr<Batch>> collect();

 private:
  Batch& open_batch(int device);

  std::vector<std::shared_ptr<Batch>> batches_;
  std::vector<std::shared_ptr<void>> owners_;
  std::string problem_;
  bool has_unlaunched_ = false;
};

}  // namespace repro::record
