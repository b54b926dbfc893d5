#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <string>
#include <vector>

#include "libtorch/adapter/tensors.hpp"

namespace repro::libtorch {

/// What a module holds, safe to keep after the module is gone. LibTorch gives no sign of a module's death, so one
/// that no shared_ptr owns is read only when the caller vouches for it, through `look`.
class ModuleLayout {
 public:
  struct Slot {
    std::string name;
    WeakTensor tensor;
    bool is_buffer;
  };

  explicit ModuleLayout(const torch::nn::Module& module) { look(module); }

  void look(const torch::nn::Module& module);
  /// Looks again, where the module is known to be alive.
  void refresh();
  void set_training(bool training) { nodes_.front().training = training; }

  /// Whether a shared_ptr owns the module, and it is alive.
  [[nodiscard]] bool is_owned() const { return !nodes_.front().module.expired(); }
  /// Whether none of its tensors is left.
  [[nodiscard]] bool is_gone() const;
  /// Whether this is of the same module, and not merely of one at the same address.
  [[nodiscard]] bool describes(const torch::nn::Module& module) const;

  [[nodiscard]] const std::vector<Slot>& slots() const { return slots_; }
  /// Goes up whenever the slots change.
  [[nodiscard]] unsigned revision() const { return revision_; }
  /// "train", "eval", or with the submodules that differ from their parents: "train; norm: eval".
  [[nodiscard]] std::string mode() const;

 private:
  struct Node {
    std::string name;
    std::weak_ptr<const torch::nn::Module> module;
    std::size_t parent;
    bool training;
  };

  void add_node(const torch::nn::Module& module, const std::string& name, std::size_t parent, std::vector<Slot>& slots);

  const torch::nn::Module* address_ = nullptr;
  std::vector<Node> nodes_;
  std::vector<Slot> slots_;
  unsigned revision_ = 1;
};

}  // namespace repro::libtorch
