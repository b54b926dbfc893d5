#include "libtorch/adapter/module_layout.hpp"

#include <algorithm>

namespace repro::libtorch {

void ModuleLayout::add_node(const torch::nn::Module& module, const std::string& name, std::size_t parent,
                            std::vector<Slot>& slots) {
  const auto index = nodes_.size();
  const auto prefix = name.empty() ? name : name + ".";
  nodes_.push_back({name, module.weak_from_this(), parent, module.is_training()});
  for (const auto& item : module.named_parameters(/*recurse=*/false)) {
    slots.push_back({prefix + item.key(), WeakTensor(item.value()), false});
  }
  for (const auto& item : module.named_buffers(/*recurse=*/false)) {
    slots.push_back({prefix + item.key(), WeakTensor(item.value()), true});
  }
  for (const auto& child : module.named_children()) {
    if (child.value()) add_node(*child.value(), prefix + child.key(), index, slots);
  }
}

void ModuleLayout::look(const torch::nn::Module& module) {
  address_ = &module;
  nodes_.clear();
  std::vector<Slot> slots;
  slots.reserve(slots_.size());
  add_node(module, "", 0, slots);
  const auto same = [](const Slot& a, const Slot& b) {
    return a.tensor.address() == b.tensor.address() && a.name == b.name;
  };
  if (std::ranges::equal(slots, slots_, same)) return;
  slots_ = std::move(slots);
  ++revision_;
}

void ModuleLayout::refresh() {
  if (const auto module = nodes_.front().module.lock()) look(*module);
}

bool ModuleLayout::is_gone() const {
  return !is_owned() && std::ranges::all_of(slots_, [](const Slot& slot) { return slot.tensor.expired(); });
}

bool ModuleLayout::describes(const torch::nn::Module& module) const {
  if (address_ != &module) return false;
  if (is_owned() || slots_.empty()) return true;
  const ModuleLayout now(module);
  return std::ranges::any_of(
      now.slots_, [&](const Slot& slot) { return slot.tensor.address() == slots_.front().tensor.address(); });
}

std::string ModuleLayout::mode() const {
  const auto training = [](const Node& node) {
    const auto module = node.module.lock();
    return module ? module->is_training() : node.training;
  };
  std::string text = training(nodes_.front()) ? "train" : "eval";
  for (const auto& node : nodes_) {
    if (training(node) != training(nodes_[node.parent]))
      text += "; " + node.name + (training(node) ? ": train" : ": eval");
  }
  return text;
}

}  // namespace repro::libtorch
