#include "torch/models.hpp"

#include <algorithm>

namespace repro::libtorch {
namespace {

bool is_dropped(const Model& model) {
  if (model.outline && model.outline->is_owned()) return false;
  return !model.tensors.empty() &&
         std::ranges::all_of(model.tensors, [](const Held& held) { return held.tensor.use_count() == 1; });
}

/// Whether a frozen weight may have changed since it was last hashed.
bool has_moved(Held& held) {
  if (held.tensor.is_inference() || !held.tensor.has_storage()) return true;
  const std::pair<std::uint32_t, const void*> now{held.tensor._version(), held.tensor.storage().data()};
  return std::exchange(held.hashed_at, now) != now;
}

/// Memory that was lent through from_blob is not kept alive by the tensor, and may be gone once the program is done
/// with it. Says so, where this one must not be read.
bool passes_over(record::Step& step, const Held& held, Moment moment) {
  if ((moment != Moment::last && held.tensor.use_count() > 1) || !held.tensor.has_storage()) return false;
  const auto& memory = held.tensor.storage().data_ptr();
  if (!memory.get() || memory.get_context()) return false;
  step.text(Channel::setting, std::string(log::borrowed_lead) + held.name, "", Role::lead);
  return true;
}

void record_weight(record::Step& step, Held& held, Moment moment, const record::Options& options) {
  if (held.tensor.requires_grad() || gradient_of(held.tensor).defined()) {
    held.hashed_at.reset();
    record_tensor(step, Channel::weight, held.name, held.tensor);
  } else if (has_moved(held) || moment != Moment::step || options.full_detail) {
    record_tensor(step, Channel::weight, held.name, held.tensor,
                  moment == Moment::last ? Role::frozen_final : Role::frozen);
  }
}

}  // namespace

std::string Models::unique(std::string name) {
  const auto wanted = name;
  for (int n = 2; !names_.insert(name).second; ++n) name = wanted + "." + std::to_string(n);
  return name;
}

void Models::hold(Model& model, Held held) {
  if (!places_.try_emplace(held.tensor.unsafeGetTensorImpl(), Place{&model, model.tensors.size()}).second) return;
  model.tensors.push_back(std::move(held));
}

void Models::fill(Model& model) {
  // The old list lives to the end of this, so that a tensor which only we hold is not lost.
  const auto before = std::exchange(model.tensors, {});
  for (const auto& held : before) places_.erase(held.tensor.unsafeGetTensorImpl());
  for (const auto& slot : model.outline->slots()) {
    auto tensor = slot.tensor.lock();
    if (tensor.defined()) hold(model, {model.prefix + slot.name, std::move(tensor), slot.is_buffer});
  }
  model.revision = model.outline->revision();
}

Model& Models::adopt(std::shared_ptr<Outline> outline, std::string_view name) {
  std::string prefix(name);
  if (prefix.empty() && modules_ > 0) prefix = "model" + std::to_string(modules_);
  if (name.empty()) ++modules_;
  auto& model = models_.emplace_back(Model{std::move(outline), prefix.empty() ? "" : unique(prefix) + "/"});
  fill(model);
  if (prefix.empty()) {
    for (const auto& held : model.tensors) names_.insert(held.name);
  }
  return model;
}

Model& Models::adopt(const at::Tensor& weight, std::string_view name) {
  has_partial_model = has_partial_model || name.empty();
  auto& model = models_.emplace_back();
  hold(model, {unique(name.empty() ? "parameter" + std::to_string(loose_++) : std::string(name)), weight});
  return model;
}

Model* Models::owner(const at::Tensor& tensor) const {
  const auto found = places_.find(tensor.unsafeGetTensorImpl());
  return found == places_.end() ? nullptr : found->second.model;
}

Held* Models::find(const at::Tensor& tensor) const {
  const auto found = places_.find(tensor.unsafeGetTensorImpl());
  return found == places_.end() ? nullptr : &found->second.model->tensors[found->second.index];
}

void Models::refresh() {
  for (auto& model : models_) {
    if (!model.outline) continue;
    model.outline->refresh();
    if (model.revision != model.outline->revision()) fill(model);
  }
}

void Models::retire(Model& model, record::Step* step) {
  if (step) record_state(*step, {&model}, Moment::last, {});
  for (const auto& held : model.tensors) places_.erase(held.tensor.unsafeGetTensorImpl());
  models_.remove_if([&](const Model& other) { return &other == &model; });
}

void Models::retire_dropped(record::Step* step) {
  for (auto next = models_.begin(); next != models_.end();) {
    if (auto& model = *next++; is_dropped(model)) retire(model, step);
  }
}

void record_state(record::Step& step, const std::vector<Model*>& models, Moment moment,
                  const record::Options& options) {
  for (auto* model : models) {
    for (auto& held : model->tensors) {
      if (!held.is_buffer && !passes_over(step, held, moment)) record_weight(step, held, moment, options);
    }
  }
  for (const auto* model : models) {
    for (const auto& held : model->tensors) {
      if (held.is_buffer && !passes_over(step, held, moment))
        record_tensor(step, Channel::buffer, held.name, held.tensor);
    }
  }
}

}  // namespace repro::libtorch
