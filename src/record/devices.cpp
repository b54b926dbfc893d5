#include "record/devices.hpp"

#include <utility>

#include "common/system.hpp"
#include "digest/device.hpp"

namespace repro::record {

std::optional<Devices::Ticket> Devices::add(const DevicePlace& place, const digest::DType& dtype, digest::Shape shape,
                                            const digest::Extras& extras) {
  const auto [batch, is_new] = batches_.try_emplace(place.device);
  if (is_new) {
    std::string problem;
    batch->second = digest::DeviceBatch::open(place.device, problem);
    if (!problem.empty()) warn("tensors on the GPU are copied to the host to be hashed, which is slow: " + problem);
  }
  const auto index =
      batch->second ? batch->second->add(place.data, dtype, shape, place.strides, extras, place.stream) : std::nullopt;
  if (!index) return std::nullopt;
  unlaunched_.push_back(place.owner);
  return Ticket{place.device, *index};
}

void Devices::launch() {
  if (unlaunched_.empty()) return;
  for (const auto& [device, batch] : batches_) {
    if (batch) batch->launch();
  }
  unlaunched_.clear();
}

void Devices::send() {
  launch();
  if (std::exchange(sent_, true)) return;
  for (const auto& [device, batch] : batches_) {
    if (batch) batch->send();
  }
}

std::map<int, std::vector<digest::Summary>> Devices::collect() {
  send();
  std::map<int, std::vector<digest::Summary>> summaries;
  for (const auto& [device, batch] : batches_) {
    if (batch) summaries[device] = batch->collect();
  }
  return summaries;
}

}  // namespace repro::record
