#include "libtorch/recorder/update_finder.hpp"

#include <algorithm>

#include "digest/mix.hpp"

namespace repro::libtorch {
namespace {

/// The same for a parameter and for its `.data()`, through which many updates write.
const void* first_element(const at::Tensor& tensor) {
  const bool plain = tensor.has_storage() && tensor.storage().data() && !tensor.is_nested();
  return plain ? tensor.const_data_ptr() : static_cast<const void*>(tensor.unsafeGetTensorImpl());
}

bool has_gradient(const at::Tensor& tensor) { return gradient_of(tensor).defined(); }

/// AdamW also scales each parameter, before this.
bool is_final_write(const Operator& call) { return call.name == "aten::add_" || call.name == "aten::addcdiv_"; }

bool scales_by_learning_rate(const Operator& call, const Optimizer& optimizer) {
  if (call.inputs.size() != 3 || !call.inputs[2].isDouble()) return false;
  return std::ranges::any_of(optimizer.param_groups(),
                             [&](const auto& group) { return call.inputs[2].toDouble() == -group.options().get_lr(); });
}

}  // namespace

std::vector<at::Tensor> UpdateFinder::Updater::tensors() const {
  std::vector<at::Tensor> alive;
  for (const auto& weak : parameters) {
    if (auto tensor = weak.lock(); tensor.defined()) alive.push_back(std::move(tensor));
  }
  return alive;
}

void UpdateFinder::Updater::read_counts() {
  counted = optimizer ? counts_of(*optimizer).total : 0;
  if (seen) seen->read_count();
}

void UpdateFinder::Updater::read_parameters() {
  parameters.clear();
  for (const auto& parameter : parameters_of(*optimizer)) parameters.emplace_back(parameter);
}

void UpdateFinder::remove(const std::function<bool(const Updater&)>& is_gone) {
  by_address_.clear();
  std::erase_if(optimizers_, [&](const Updater& old) {
    if (!is_gone(old)) return false;
    old.seen->vouch_for(nullptr);
    return true;
  });
}

void UpdateFinder::watch(const Optimizer& optimizer) {
  settle();
  Updater updater{&optimizer, method_of(optimizer), std::nullopt, std::make_shared<SeenOptimizer>()};
  updater.read_parameters();
  std::set<const c10::TensorImpl*> its_own;
  for (const auto& parameter : updater.parameters) its_own.insert(parameter.address());
  remove([&](const Updater& old) {
    const auto shared = [&](const WeakTensor& weak) { return its_own.contains(weak.address()); };
    return old.optimizer == &optimizer || (old.updates > 0 && std::ranges::any_of(old.parameters, shared));
  });
  updater.seen->add_parameters(parameters_of(optimizer));
  updater.seen->vouch_for(&optimizer);
  updater.id = adapter_->training().add_optimizer(updater.seen);
  optimizers_.push_back(std::move(updater));
}

void UpdateFinder::unwatch(const Optimizer& optimizer) {
  settle();
  remove([&](const Updater& old) { return old.optimizer == &optimizer; });
}

void UpdateFinder::prepare_pass() {
  remove([](const Updater& old) { return old.seen->is_gone(); });
  adapter_->training().find_optimized_models();
  for (auto& updater : optimizers_) {
    updater.read_parameters();
    updater.read_counts();
    updater.expected = true;
    for (const auto& parameter : updater.tensors()) by_address_.emplace(first_element(parameter), &updater);
  }
  by_hand_.parameters.clear();
  for (const auto& [id, model] : adapter_->models()) {
    for (std::size_t i = 0; i < model->members.size(); ++i) {
      const auto& tensor = model->tensors()[i];
      if (model->members[i].is_buffer || by_address_.contains(first_element(tensor))) continue;
      by_hand_.parameters.emplace_back(tensor);
      by_address_.emplace(first_element(tensor), &by_hand_);
    }
  }
}

void UpdateFinder::pass_started() {
  if (passes_++ > 0) return;
  steps_at_pass_ = adapter_->writer().steps();
  backward_at_pass_ = backward_count();
  if (steps_at_pass_ == 0 && !fingerprint_) {
    by_hand_.backward = backward_at_pass_;
    for (auto& updater : optimizers_) updater.backward = backward_at_pass_;
  }
  if (!writes_are_visible_ && !fingerprint_) fingerprint_ = fingerprint();
}

std::uint64_t UpdateFinder::fingerprint() const {
  std::uint64_t hash = 0;
  const auto add = [&](const Updater& updater) {
    if (updater.method != Method::custom) return;
    for (const auto& tensor : updater.tensors()) {
      if (tensor.requires_grad() && !tensor.is_meta()) hash = digest::fold(hash, tensor_digest(tensor));
    }
  };
  std::ranges::for_each(optimizers_, add);
  if (optimizers_.empty()) add(by_hand_);
  return hash;
}

void UpdateFinder::end_pass(bool completed) {
  if (passes_ == 0 || --passes_ > 0) return;
  settle();
  if (!completed || writes_are_visible_ || adapter_->writer().steps() != steps_at_pass_) return;
  // No operator has ever shown an update: the weights may be changed through pointers or set_data. And where there
  // is neither an optimizer nor a gradient, as in a search or a simulation, each pass is a step.
  const auto now = fingerprint();
  const bool changed = std::exchange(fingerprint_, now) != now;
  if (!changed && (!optimizers_.empty() || backward_count() != backward_at_pass_)) return;
  const auto custom = std::ranges::find(optimizers_, Method::custom, &Updater::method);
  start(custom == optimizers_.end() ? by_hand_ : *custom);
  settle();
}

bool UpdateFinder::starts_update(const Updater& updater, const Operator& call, const at::Tensor& target) const {
  const bool new_gradients = updater.backward != backward_count();
  const auto parameters = [&] { return updater.tensors(); };
  if (updater.method == Method::custom) {
    // An embedding with max_norm writes to its weight in the forward pass.
    if (!new_gradients || call.name == "aten::embedding_renorm_") return false;
    // Beside an optimizer, a write to weights that have no gradient is an average or a target network.
    return updater.optimizer || optimizers_.empty() || std::ranges::any_of(parameters(), [&](const auto& tensor) {
             return first_element(tensor) == first_element(target) && has_gradient(tensor);
           });
  }
  // Once the loop is over the optimizer may be gone, and must not be read.
  if (!is_final_write(call) || !(updater.expected || in_pass())) return false;
  if (updater.method == Method::lbfgs) return new_gradients;
  const auto tensors = parameters();
  const auto first = std::ranges::find_if(tensors, has_gradient);
  if (first == tensors.end() || first_element(*first) != first_element(target)) return false;
  return updater.method == Method::sgd ? scales_by_learning_rate(call, *updater.optimizer)
                                       : counts_of(*updater.optimizer).total != updater.counted;
}

void UpdateFinder::start(Updater& updater) {
  if (updater.optimizer) updater.read_parameters();
  const auto parameters = updater.tensors();
  adapter_->before_update(updater.id, parameters);
  active_ = &updater;
  updater.backward = backward_count();
  const bool one_write_each = updater.method == Method::counted || updater.method == Method::sgd;
  writes_left_ = one_write_each ? std::ranges::count_if(parameters, has_gradient) : 0;
}

bool UpdateFinder::before_write(const Operator& call) {
  at::Tensor target;
  for_each_tensor(call.inputs.front(), [&](const at::Tensor& tensor) {
    if (!target.defined() && by_address_.contains(first_element(tensor))) target = tensor;
  });
  if (!target.defined()) return false;

  const auto [begin, end] = by_address_.equal_range(first_element(target));
  const bool ours = std::any_of(begin, end, [&](const auto& item) { return item.second == active_; });
  const bool continues = ours && (active_->method != Method::custom || active_->backward == backward_count() ||
                                  !starts_update(*active_, call, target));
  if (!continues) {
    // Where two optimizers could be meant, they are taken to alternate.
    Updater* starter = nullptr;
    for (auto item = begin; item != end; ++item) {
      if (!starts_update(*item->second, call, target)) continue;
      const auto turn = [](const Updater* updater) { return std::pair(updater->last_step, updater->id); };
      if (!starter || turn(item->second) < turn(starter)) starter = item->second;
    }
    if (!starter) return false;
    settle();
    writes_are_visible_ = true;
    start(*starter);
  }
  return writes_left_ > 0 && is_final_write(call) && --writes_left_ == 0;
}

void UpdateFinder::settle() {
  auto* updater = std::exchange(active_, nullptr);
  if (!updater) return;
  ++updater->updates;
  adapter_->after_update(updater->id);
  updater->read_counts();
  updater->last_step = adapter_->writer().steps();
  updater->expected = false;
  if (updater->method == Method::lbfgs) updater->backward = backward_count();
}

void UpdateFinder::settle_at_loss() {
  if (active_ && active_->method != Method::lbfgs) settle();
}

void UpdateFinder::restart() {
  active_ = nullptr;
  passes_ = 0;
}

void UpdateFinder::return_borrowed() {
  for (auto& updater : optimizers_) {
    updater.optimizer = nullptr;
    updater.seen->vouch_for(nullptr);
  }
  settle();
  by_address_.clear();
  optimizers_.clear();
}

}  // namespace repro::libtorch
