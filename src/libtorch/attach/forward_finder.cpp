#include "libtorch/attach/forward_finder.hpp"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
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

ForwardFinder::ForwardFinder(Catalog& catalog, record::Setup setup)
    : catalog_(&catalog),
      adapter_(std::move(setup), [&catalog](const at::Tensor& it) { return catalog.root_of(it); }) {}

struct ForwardFinder::Inputs {
  c10::SmallVector<at::Tensor, 6> model;
  c10::SmallVector<at::Tensor, 4> data;
  bool any_gradient = false;
};

ForwardFinder::Inputs ForwardFinder::sort_inputs(const libtorch::Operator& call) {
  Inputs inputs;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    libtorch::for_each_tensor(call.inputs[i], [&](const at::Tensor& tensor) {
      inputs.any_gradient = inputs.any_gradient || tensor.requires_grad();
      // What is about to be overwritten may never have been initialised.
      if (i == 0 && call.is_in_place()) return;
      auto base = base_of(tensor);
      if (!base.is_leaf()) return;
      if (adapter_.is_recorded(base) || catalog_->is_optimized(base) || catalog_->root_of(base)) {
        inputs.model.push_back(std::move(base));
      } else if (tensor.dim() > 0) {
        inputs.data.push_back(tensor);
      }
    });
  }
  return inputs;
}

void ForwardFinder::add_new_optimizers() {
  if (std::exchange(known_revision_, catalog_->revision()) == catalog_->revision()) return;
  catalog_->refresh();
  const auto& all = catalog_->optimizers();
  std::erase_if(optimizers_, [&](const auto& item) { return !all.contains(item.first); });
  for (const auto& [number, seen] : all) {
    if (seen->is_gone()) continue;
    const auto [known, is_new] = optimizers_.try_emplace(number);
    if (is_new) known->second = adapter_.training().add_optimizer(seen);
    adapter_.training().optimizer_changed(known->second);
  }
}

template <typename Action>
void ForwardFinder::within(const libtorch::Optimizer& optimizer, Action action) {
  const auto number = catalog_->number_of(optimizer);
  const auto& seen = catalog_->optimizers().at(number);
  add_new_optimizers();
  const auto [known, is_new] = optimizers_.try_emplace(number);
  if (is_new) known->second = adapter_.training().add_optimizer(seen);
  const auto forget = c10::make_scope_exit([&] { seen->vouch_for(nullptr); });
  seen->vouch_for(&optimizer);
  action(known->second, *seen);
}

void ForwardFinder::leave_forward() {
  in_forward_ = model_touched_ = false;
  inputs_ = 0;
  taken_.clear();
}

void ForwardFinder::take_batch(const at::Tensor& tensor) {
  if (taken_.size() >= most_remembered_inputs) taken_.clear();
  const auto version = tensor.is_inference() ? 0 : tensor._version();
  const auto [known, is_new] = taken_.try_emplace(tensor.unsafeGetTensorImpl(), WeakTensor(tensor), version);
  if (!is_new && std::exchange(known->second.second, version) == version) return;
  adapter_.batch("input." + std::to_string(std::min(inputs_++, most_input_names)), tensor);
}

void ForwardFinder::on_operator(const libtorch::Operator& call) {
  adapter_.remove_dropped_models();
  if (!c10::GradMode::is_enabled()) return;
  const auto inputs = sort_inputs(call);
  if ((inputs.model.empty() && !inputs.any_gradient) || is_bookkeeping(call.name)) return;

  // An input that wants a gradient meets the model. These are more likely a layer's own weights.
  if (inputs.model.empty() && std::ranges::any_of(inputs.data, &at::Tensor::requires_grad))
    adapter_.has_partial_model = true;
  model_touched_ = model_touched_ || !inputs.model.empty();
  const bool begins = !in_forward_ && model_touched_ && !inputs.data.empty();
  if (begins) {
    add_new_optimizers();
    adapter_.training().forward();
    in_forward_ = true;
  }
  if (!in_forward_) return;
  for (const auto& tensor : inputs.model) adapter_.training().model_runs(adapter_.model_of(tensor));
  // Within a frozen part, activations look like data too; only what enters it first is the batch.
  if (!begins && !inputs.any_gradient) return;
  for (const auto& tensor : inputs.data) take_batch(tensor);
}

void ForwardFinder::on_save(const torch::nn::Module& module) {
  if (adapter_.find(module)) adapter_.training().models_changed();
}

void ForwardFinder::on_backward(const at::Tensor& loss) {
  add_new_optimizers();
  adapter_.training().backward();
  leave_forward();
  libtorch::record_tensor(adapter_.writer().current(), log::Channel::loss, "loss", loss);
}

void ForwardFinder::on_gradients(const libtorch::Optimizer& optimizer) {
  if (std::exchange(gradients_taken_, true)) return;
  leave_forward();
  within(optimizer, [&](record::OptimizerId id, libtorch::SeenOptimizer& seen) {
    seen.read_count();
    adapter_.before_update(id);
  });
}

void ForwardFinder::after_step(const libtorch::Optimizer& optimizer) {
  on_gradients(optimizer);
  within(optimizer, [&](record::OptimizerId id, libtorch::SeenOptimizer& /*seen*/) { adapter_.after_update(id); });
  leave_forward();
}

}  // namespace repro::attach
