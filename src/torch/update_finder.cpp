#include "torch/update_finder.hpp"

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
  const auto counts = optimizer ? counts_of(*optimizer) : Counts{};
  counted = counts.total;
  count = counts.highest > 0 ? counts.highest : updates;
}

void UpdateFinder::watch(const Optimizer& optimizer) {
  settle();
  by_address_.clear();
  std::set<const c10::TensorImpl*> its_own;
  Updater updater{&optimizer, method_of(optimizer), watched_++};
  for (const auto& parameter : parameters_of(optimizer)) {
    its_own.insert(parameter.unsafeGetTensorImpl());
    updater.parameters.emplace_back(parameter);
  }
  std::erase_if(optimizers_, [&](const Updater& old) {
    const auto shared = [&](const WeakTensor& weak) { return its_own.contains(weak.address()); };
    return old.optimizer == &optimizer || (old.updates > 0 && std::ranges::any_of(old.parameters, shared));
  });
  optimizers_.push_back(std::move(updater));
}

void UpdateFinder::unwatch(const Optimizer& optimizer) {
  settle();
  by_address_.clear();
  std::erase_if(optimizers_, [&](const Updater& old) { return old.optimizer == &optimizer; });
}

void UpdateFinder::adopt_parameters(Updater& updater) {
  auto& models = session_->models();
  updater.parameters.clear();
  for (const auto& parameter : parameters_of(*updater.optimizer)) {
    updater.parameters.emplace_back(parameter);
    if (!models.owner(parameter)) models.refresh();
    if (models.owner(parameter)) continue;
    auto& model = models.adopt(parameter);
    model.resident = true;
    session_->join(model);
  }
}

void UpdateFinder::prepare_pass() {
  settle();
  session_->retire_dropped_models();
  // A live optimizer would have kept its parameters alive.
  std::erase_if(optimizers_, [](const Updater& old) {
    return !old.parameters.empty() && std::ranges::all_of(old.parameters, &WeakTensor::expired);
  });

  by_address_.clear();
  for (auto& updater : optimizers_) {
    adopt_parameters(updater);
    updater.read_counts();
    updater.expected = true;
    for (const auto& parameter : updater.tensors()) by_address_.emplace(first_element(parameter), &updater);
  }
  by_hand_.parameters.clear();
  for (const auto& model : session_->models().all()) {
    for (const auto& held : model.tensors) {
      if (held.is_buffer || by_address_.contains(first_element(held.tensor))) continue;
      by_hand_.parameters.emplace_back(held.tensor);
      by_address_.emplace(first_element(held.tensor), &by_hand_);
    }
  }
}

void UpdateFinder::pass_started() {
  for (auto& updater : optimizers_) {
    if (!std::exchange(updater.in_initial_state, true)) session_->initial_optimizer_state(*updater.optimizer);
  }
  if (passes_++ > 0) return;
  steps_at_pass_ = session_->stream().steps();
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
  if (!completed || writes_are_visible_ || session_->stream().steps() != steps_at_pass_) return;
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
  if (updater.optimizer) adopt_parameters(updater);
  const auto parameters = updater.tensors();
  session_->before_update(updater.optimizer, parameters,
                          {&updater == &by_hand_ ? watched_ : updater.index, updater.count + 1});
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
      const auto turn = [](const Updater* updater) { return std::pair(updater->last_step, updater->index); };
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
  session_->after_update(updater->optimizer);
  updater->read_counts();
  updater->last_step = session_->stream().steps();
  updater->expected = false;
  if (updater->method == Method::lbfgs) updater->backward = backward_count();
}

void UpdateFinder::settle_at_loss() {
  if (active_ && active_->method != Method::lbfgs) settle();
}

void UpdateFinder::restart() {
  active_ = nullptr;
  passes_ = 0;
  for (auto& updater : optimizers_) updater.in_initial_state = false;
}

void UpdateFinder::return_borrowed() {
  for (auto& updater : optimizers_) updater.optimizer = nullptr;
  settle();
  by_address_.clear();
  optimizers_.clear();
}

}  // namespace repro::libtorch
