#include "attach/tracker.hpp"

#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <array>

namespace repro::attach {
namespace {

// Further inputs of one forward share the last name, as repeats.
constexpr std::size_t most_input_names = 64;
constexpr std::size_t most_remembered_inputs = 4096;

/// Operators that compute no gradient, or use a tensor for its shape or type alone.
bool is_bookkeeping(std::string_view name) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"allclose", "eq", "equal", "ge", "gt", "is_same_size", "is_set_to", "isclose", "le", "lt", "ne", "result_type",
       "set_", "set_data", "to", "_has_compatible_shallow_copy_type"});
  name.remove_prefix(name.rfind(':') + 1);
  return name.ends_with("_as") || std::ranges::find(names, name) != names.end();
}

at::Tensor base_of(const at::Tensor& tensor) { return tensor.is_view() ? at::Tensor(tensor._base()) : tensor; }

}  // namespace

struct Tracker::Inputs {
  c10::SmallVector<at::Tensor, 6> model;
  c10::SmallVector<at::Tensor, 4> data;
  bool any_gradient = false;
};

Tracker::Inputs Tracker::sort_inputs(const libtorch::Operator& call) {
  Inputs inputs;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    libtorch::for_each_tensor(call.inputs[i], [&](const at::Tensor& tensor) {
      inputs.any_gradient = inputs.any_gradient || tensor.requires_grad();
      // What is about to be overwritten may never have been initialised.
      if (i == 0 && call.is_in_place()) return;
      auto base = base_of(tensor);
      if (!base.is_leaf()) return;
      if (session_.models().owner(base) || catalog_->is_optimized(base) || catalog_->root_of(base)) {
        inputs.model.push_back(std::move(base));
      } else if (tensor.dim() > 0) {
        inputs.data.push_back(tensor);
      }
    });
  }
  return inputs;
}

libtorch::Model& Tracker::adopt(const at::Tensor& tensor) {
  auto& models = session_.models();
  if (auto* owner = models.owner(tensor)) return *owner;
  models.refresh();
  if (auto* owner = models.owner(tensor)) return *owner;
  auto root = catalog_->root_of(tensor);
  const bool is_new = root && std::ranges::count(models.all(), root, &libtorch::Model::outline) == 0;
  auto& model = is_new ? models.adopt(std::move(root)) : models.adopt(tensor);
  session_.join(model);
  return model;
}

// Not when the optimizer is made: the program may show the whole model only after a part of it.
void Tracker::adopt_optimized() {
  if (std::exchange(adopted_revision_, catalog_->revision()) == catalog_->revision()) return;
  catalog_->refresh();
  for (const auto& weak : catalog_->optimized()) {
    if (const auto tensor = weak.lock(); tensor.defined()) adopt(tensor).resident = true;
  }
}

void Tracker::enter_forward() {
  adopt_optimized();
  session_.enter_forward();
  in_forward_ = forward_in_step_ = true;
}

/// A function of the parameters alone has no data to begin with.
void Tracker::ensure_forward() {
  if (!forward_in_step_) enter_forward();
  leave_forward();
}

void Tracker::leave_forward() {
  in_forward_ = model_touched_ = false;
  inputs_ = 0;
  taken_.clear();
}

void Tracker::take_batch(const at::Tensor& tensor) {
  if (taken_.size() >= most_remembered_inputs) taken_.clear();
  const auto version = tensor.is_inference() ? 0 : tensor._version();
  const auto [known, is_new] = taken_.try_emplace(tensor.unsafeGetTensorImpl(), WeakTensor(tensor), version);
  if (!is_new && std::exchange(known->second.second, version) == version) return;
  session_.batch("input." + std::to_string(std::min(inputs_++, most_input_names)), tensor);
}

void Tracker::on_operator(const libtorch::Operator& call) {
  session_.retire_dropped_models();
  if (!c10::GradMode::is_enabled()) return;
  const auto inputs = sort_inputs(call);
  if ((inputs.model.empty() && !inputs.any_gradient) || is_bookkeeping(call.name)) return;

  // An input that wants a gradient meets the model. These are more likely a layer's own weights.
  if (inputs.model.empty() && std::ranges::any_of(inputs.data, &at::Tensor::requires_grad))
    session_.models().has_partial_model = true;
  model_touched_ = model_touched_ || !inputs.model.empty();
  const bool begins = !in_forward_ && model_touched_ && !inputs.data.empty();
  if (begins) enter_forward();
  if (!in_forward_) return;
  for (const auto& tensor : inputs.model) session_.enter_model(adopt(tensor));
  // Within a frozen part, activations look like data too; only what enters it first is the batch.
  if (!begins && !inputs.any_gradient) return;
  for (const auto& tensor : inputs.data) take_batch(tensor);
}

void Tracker::on_save(const torch::nn::Module& module) {
  auto& models = session_.models();
  const auto is_it = [&](const libtorch::Model& model) { return model.outline && model.outline->describes(module); };
  if (std::ranges::any_of(models.all(), is_it)) models.refresh();
}

void Tracker::on_backward(const at::Tensor& loss) {
  ensure_forward();
  session_.stream().open_or_stop();
  libtorch::record_tensor(session_.stream().current(), log::Channel::loss, "loss", loss);
}

void Tracker::before_step(const libtorch::Optimizer& optimizer) {
  gradients_taken_ = false;
  adopt_optimized();
  // The program may also have put parameters into a group by hand.
  for (const auto& parameter : libtorch::parameters_of(optimizer)) adopt(parameter).resident = true;
}

void Tracker::on_gradients(const libtorch::Optimizer& optimizer) {
  if (std::exchange(gradients_taken_, true)) return;
  ensure_forward();
  // An optimizer can be read safely only inside its own calls. Its state is still as it was at the first forward.
  session_.initial_optimizer_state(optimizer);
  auto& entry = catalog_->entry(optimizer);
  const auto count = libtorch::counts_of(optimizer).highest;
  session_.before_update(&optimizer, libtorch::parameters_of(optimizer),
                         {entry.index, 1 + (count > 0 ? count : entry.updates)});
  ++entry.updates;
}

void Tracker::after_step(const libtorch::Optimizer& optimizer) {
  on_gradients(optimizer);
  session_.after_update(&optimizer);
  leave_forward();
  forward_in_step_ = false;
}

}  // namespace repro::attach
