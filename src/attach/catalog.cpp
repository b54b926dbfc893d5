#include "attach/catalog.hpp"

namespace repro::attach {
namespace {

/// An optimizer can be moved, and its defaults stay where they are.
const void* identity(const libtorch::Optimizer& optimizer) { return &optimizer.defaults(); }

}  // namespace

Outline& Catalog::add(const torch::nn::Module& module) {
  if (modules_.size() >= purge_at_) {
    std::erase_if(modules_, [](const auto& item) { return item.second->is_gone(); });
    std::erase_if(in_order_, [](const auto& outline) { return outline.expired(); });
    purge_at_ = 2 * modules_.size() + 64;
  }
  auto& outline = modules_[&module];
  if (!outline || !outline->describes(module)) {
    in_order_.push_back(outline = std::make_shared<Outline>(module));
    indexed_ = false;
  } else if (!outline->is_owned()) {
    const auto revision = outline->revision();
    outline->look(module);
    indexed_ = indexed_ && revision == outline->revision();
  }
  return *outline;
}

void Catalog::add(const libtorch::Optimizer& optimizer, const torch::optim::OptimizerParamGroup& group) {
  if (optimizer.param_groups().empty()) optimizers_[identity(optimizer)] = {optimizer_count_++};
  std::erase_if(optimized_, [&](const WeakTensor& weak) {
    return weak.expired() && optimized_addresses_.erase(weak.address()) > 0;
  });
  for (const auto& parameter : group.params()) {
    if (!parameter.defined()) continue;
    if (optimized_addresses_.insert(parameter.unsafeGetTensorImpl()).second) optimized_.emplace_back(parameter);
  }
  ++revision_;
}

bool Catalog::is_optimized(const at::Tensor& tensor) const {
  return optimized_addresses_.contains(tensor.unsafeGetTensorImpl());
}

Catalog::OptimizerEntry& Catalog::entry(const libtorch::Optimizer& optimizer) {
  const auto [found, is_new] = optimizers_.try_emplace(identity(optimizer));
  if (is_new) found->second.index = optimizer_count_++;
  return found->second;
}

void Catalog::refresh() {
  for (const auto& [address, outline] : modules_) outline->refresh();
  indexed_ = false;
}

// In the order that modules were seen, never by address, so that two runs choose alike.
void Catalog::index_tensors() {
  roots_.clear();
  for (const auto& weak : in_order_) {
    const auto outline = weak.lock();
    if (!outline) continue;
    for (const auto& slot : outline->slots()) {
      if (slot.tensor.expired()) continue;
      auto& root = roots_.try_emplace(slot.tensor.address(), slot.tensor, outline).first->second.second;
      if (outline->slots().size() > root->slots().size()) root = outline;
    }
  }
  indexed_ = true;
}

std::shared_ptr<Outline> Catalog::root_of(const at::Tensor& tensor) {
  if (!indexed_) index_tensors();
  const auto found = roots_.find(tensor.unsafeGetTensorImpl());
  return found == roots_.end() ? nullptr : found->second.second;
}

}  // namespace repro::attach
