#include "record/devices.hpp"

#include <fmt/format.h>

#include <atomic>
#include <utility>

#include "common/system.hpp"
#include "digest/device.hpp"

namespace repro::record {
namespace {

void (*around_wait)(const std::function<void()>&) = [](const std::function<void()>& wait) { wait(); };

}  // namespace

void wait_through(void (*around)(const std::function<void()>& wait)) { around_wait = around; }

struct Devices::Batch : std::enable_shared_from_this<Batch> {
  void collect() {
    if (work) around_wait([this] { summaries = std::exchange(work, nullptr)->collect(); });
  }

  int device = 0;
  bool is_refused = false;
  std::unique_ptr<digest::DeviceBatch> work;  // until it is collected
  std::vector<digest::Summary> summaries;
};

const digest::Summary& Devices::Place::summary() const {
  batch->collect();
  return batch->summaries.at(index);
}

Devices::Batch& Devices::open_batch(int device) {
  for (const auto& batch : batches_) {
    if (batch->device == device && (batch->is_refused || (batch->work && !batch->work->is_full()))) return *batch;
  }
  auto& batch = *batches_.emplace_back(std::make_shared<Batch>());
  batch.device = device;
  batch.work = digest::DeviceBatch::open(device, problem_);
  batch.is_refused = !batch.work;
  return batch;
}

std::optional<Devices::Place> Devices::add_again(const OnDevice& tensor, const digest::Extras& extras,
                                                 std::uint64_t form) {
  auto& batch = open_batch(tensor.device);
  if (batch.is_refused) return std::nullopt;
  const auto index =
      batch.work->add(tensor.data, *tensor.dtype, tensor.shape, tensor.strides, extras, tensor.stream, form);
  has_unlaunched_ = true;
  return index ? std::optional(Place{&batch, *index}) : std::nullopt;
}

std::optional<Devices::Ticket> Devices::add(const OnDevice& tensor, const digest::Extras& extras,
                                            std::shared_ptr<void> owner) {
  const auto place = add_again(tensor, extras, 0);
  if (!place) return std::nullopt;
  if (owner) owners_.push_back(std::move(owner));
  return Ticket{*place, place->batch->shared_from_this()};
}

void Devices::warn_of_copy(std::string_view name, std::size_t bytes, std::chrono::duration<double> time) const {
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true)) return;
  const auto cost = fmt::format("For the {:.3g} MB of `{}` that took {:.3g} ms, and each copy waits for the GPU.",
                                static_cast<double>(bytes) / 1e6, name, time.count() * 1e3);
  if (problem_.empty()) {
    warn(
        fmt::format("tensors on a device other than CUDA, and sparse, quantized or other packed ones on any GPU, are "
                    "copied to the host to be hashed. {} Use --every or --exclude to do that less often.",
                    cost));
  } else {
    warn(fmt::format("tensors on the GPU are copied to the host to be hashed: {}. {}", problem_, cost));
  }
}

void Devices::launch() {
  if (!std::exchange(has_unlaunched_, false)) return;
  for (const auto& batch : batches_) {
    if (batch->work) batch->work->launch();
  }
  owners_.clear();
}

bool Devices::send() {
  launch();
  bool is_at_hand = true;
  for (const auto& batch : batches_) {
    if (batch->work && !batch->work->send()) is_at_hand = false;
  }
  return is_at_hand;
}

std::vector<std::shared_ptr<Devices::Batch>> Devices::collect() {
  send();
  for (const auto& batch : batches_) batch->collect();
  return std::exchange(batches_, {});
}

}  // namespace repro::record
