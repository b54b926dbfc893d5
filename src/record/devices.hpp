// The tensors of one step that are hashed where they lie, on CUDA devices.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "digest/digest.hpp"

namespace repro::digest {
class DeviceBatch;
}  // namespace repro::digest

namespace repro::record {

/// Where a dense tensor lies on a CUDA device. Strides count elements.
struct DevicePlace {
  int device = 0;
  const void* data = nullptr;
  std::vector<std::int64_t> strides;
  void* stream = nullptr;
  std::shared_ptr<void> owner;  // keeps the memory from being reused until the work is on its stream
};

class Devices {
 public:
  struct Ticket {
    int device;
    std::size_t index;
  };

  /// Nothing where the tensor must be copied to the host instead. Throws while a CUDA graph is being captured.
  std::optional<Ticket> add(const DevicePlace& place, const digest::DType& dtype, digest::Shape shape,
                            const digest::Extras& extras);
  void launch();
  /// Starts the copy of the results. Nothing may be added after it.
  void send();
  /// Waits for the results, by device.
  std::map<int, std::vector<digest::Summary>> collect();

 private:
  std::map<int, std::shared_ptr<digest::DeviceBatch>> batches_;
  std::vector<std::shared_ptr<void>> unlaunched_;
  bool sent_ = false;
};

}  // namespace repro::record
