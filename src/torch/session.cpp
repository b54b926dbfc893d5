#include "torch/session.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include <unistd.h>
#include <algorithm>
#include <cstdio>
#include <iostream>

#include "torch/runtime.hpp"

namespace repro::libtorch {

Session::Session(record::Setup setup) : stream_(std::make_unique<record::Stream>(std::move(setup))) {
  add_generator(
      "torch.cpu", [generator = at::detail::getDefaultCPUGenerator()] { return read_generator(generator); }, false);
}

void Session::restart_in_child() { stream_ = std::make_unique<record::Stream>(stream_->setup()); }

void Session::add_generator(std::string name, std::function<record::Generator()> read, bool borrowed) {
  // Watching a name again replaces it, as when each epoch makes its own generator.
  std::erase_if(generators_, [&](const Source& source) { return source.name == name; });
  generators_.push_back({std::move(name), std::move(read), borrowed});
}

// Asking for a device's generator starts that device, so it waits until a tensor has been seen there.
void Session::note_device(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu() || tensor.is_meta()) return;
  const auto device = tensor.device();
  if (std::ranges::find(devices_, device) != devices_.end()) return;
  // Numbered by first use and not by index, so that runs on different cards pair.
  const auto name = "torch." + c10::DeviceTypeName(device.type(), true) +
                    (devices_.empty() ? "" : "." + std::to_string(devices_.size()));
  devices_.push_back(device);
  add_generator(name, [device] { return read_generator(at::globalContext().defaultGenerator(device)); }, false);
}

void Session::record_generators(record::Step& step) {
  for (const auto& source : generators_) {
    try {
      step.generator(source.name, source.read());
    } catch (const c10::Error& error) {
      step.unhashed(Channel::rng, source.name, error.what_without_backtrace());
    }
  }
}

std::vector<Model*> Session::select_models(bool all) {
  std::vector<Model*> selected;
  for (auto& model : models_.all()) {
    if (all || model.resident || model.ran) selected.push_back(&model);
  }
  return selected;
}

void Session::record_mode(const Model& model) {
  if (model.outline) stream_->current().text(Channel::setting, model.prefix + "mode", model.outline->mode());
}

void Session::join(Model& model) {
  if (stream_->begun() && stream_->steps() == 0) {
    record_state(stream_->initial(), {&model}, Moment::first, stream_->setup().options);
  }
}

void Session::retire_dropped_models() {
  models_.retire_dropped(stream_->recording() && stream_->begun() ? &stream_->current() : nullptr);
}

void Session::enter_forward() {
  if (!stream_->begun()) models_.refresh();
  const auto active = select_models(!stream_->begun());
  for (const auto* model : active) {
    for (const auto& held : model->tensors) note_device(held.tensor);
  }
  if (!stream_->begun()) {
    record_generators(stream_->initial());
    record_state(stream_->initial(), active, Moment::first, stream_->setup().options);
    stream_->begin();
  }
  record_generators(stream_->current());
  for (const auto* model : active) {
    if (model->resident) record_mode(*model);
  }
  stream_->current().text(Channel::setting, "autocast", autocast_state());
}

void Session::enter_model(Model& model) {
  if (!model.resident && !std::exchange(model.ran, true)) record_mode(model);
}

void Session::batch(std::string_view name, const at::Tensor& tensor) {
  note_device(tensor);
  record_tensor(stream_->current(), Channel::batch, name, tensor);
}

void Session::initial_optimizer_state(const Optimizer& optimizer) {
  if (stream_->steps() == 0) record_optimizer_state(stream_->initial(), optimizer, models_);
}

void Session::before_update(const Optimizer* optimizer, const std::vector<at::Tensor>& parameters,
                            record::Update update) {
  auto& step = stream_->current();
  record_runtime(stream_->steps() == 0 ? stream_->initial() : step, devices_);
  if (optimizer) record_hyperparameters(step, *optimizer);
  update_ = update;
  update_is_full_ = stream_->begin_update(update.count);
  if (!update_is_full_) return;
  std::set<const Held*> done;
  for (const auto& parameter : parameters) {
    const auto* held = models_.find(parameter);
    const auto gradient = gradient_of(parameter);
    if (held && gradient.defined() && done.insert(held).second)
      record_tensor(step, Channel::gradient, held->name, gradient);
  }
}

// Only the optimizer that stepped is recorded, so a step's entries don't depend on how the run got there.
void Session::after_update(const Optimizer* optimizer) {
  auto& step = stream_->current();
  record_generators(step);
  if (update_is_full_) {
    models_.refresh();
    record_state(step, select_models(false), Moment::step, stream_->setup().options);
    if (optimizer) record_optimizer_state(step, *optimizer, models_);
  }
  for (auto& model : models_.all()) model.ran = false;
  stream_->commit(update_);
  if (!stream_->is_at_limit()) return;
  finish(true);
  // Not exit(), which would destroy statics under the program's other threads.
  std::fflush(nullptr);
  std::cout.flush();
  _exit(0);
}

void Session::return_borrowed() {
  std::erase_if(generators_, [](const Source& source) { return source.borrowed; });
}

void Session::finish(bool ok) {
  attempt([&] {
    if (stream_->steps() == 0) record_runtime(stream_->initial(), devices_);
    stream_->begin();
    auto& step = stream_->current();
    record_generators(step);
    if (models_.has_partial_model) step.text(Channel::setting, log::partial_model_lead, "", Role::lead);
    models_.refresh();
    record_state(step, select_models(true), Moment::last, stream_->setup().options);
    for (const auto& model : models_.all()) {
      for (const auto& held : model.tensors) {
        for (const auto& [name, weak] : held.optimizer_state) {
          if (const auto tensor = weak.lock(); tensor.defined()) record_tensor(step, Channel::optimizer, name, tensor);
        }
      }
    }
    stream_->end(ok);
  });
  models_ = {};
}

}  // namespace repro::libtorch
