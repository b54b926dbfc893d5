#include "libtorch/adapter/module_layout.hpp"

#include <ATen/core/class_type.h>
#include <c10/util/Type.h>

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

void ModuleLayout::add_node(const c10::ivalue::Object& script, const std::string& name, std::size_t parent,
                            std::vector<Slot>& slots) {
  const auto index = nodes_.size();
  const auto prefix = name.empty() ? name : name + ".";
  const auto type = script.type();
  const auto training = type->findAttributeSlot("training");
  // Freezing takes that attribute away.
  nodes_.push_back(
      {name, {}, parent, training && script.slots()[*training].isBool() && script.slots()[*training].toBool()});
  for (std::size_t i = 0; i < script.slots().size(); ++i) {
    const auto& value = script.slots()[i];
    if (value.isTensor() && value.toTensor().defined())
      slots.push_back({prefix + type->getAttributeName(i), WeakTensor(value.toTensor()), !type->is_parameter(i)});
    if (value.isObject() && value.toObjectRef().type()->is_module())
      add_node(value.toObjectRef(), prefix + type->getAttributeName(i), index, slots);
  }
}

ModuleLayout::ModuleLayout(c10::intrusive_ptr<c10::ivalue::Object> script) : script_(std::move(script)) {
  const auto& name = script_->type()->name();
  class_name_ = name ? name->name() : "Module";
  look_into(*script_);
}

void ModuleLayout::look(const torch::nn::Module& module) {
  if (std::exchange(address_, &module) != &module) {
    // Not Module::name, which keeps its answer, and during a constructor has the base's.
    class_name_ = c10::demangle(typeid(module).name());
    class_name_.erase(std::min(class_name_.find('<'), class_name_.size()));
    class_name_.erase(0, class_name_.rfind(':') + 1);
    if (class_name_.ends_with("Impl")) class_name_.resize(class_name_.size() - 4);
  }
  look_into(module);
}

bool ModuleLayout::let_go_if_dropped() {
  if (script_.use_count() == 1) script_.reset();
  return !script_;
}

bool ModuleLayout::is_training() const {
  const auto module = nodes_.front().module.lock();
  return module ? module->is_training() : nodes_.front().training;
}

template <typename Module>
void ModuleLayout::look_into(const Module& module) {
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
  if (script_) look_into(*script_);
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
