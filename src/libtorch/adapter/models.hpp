#pragma once

#include <memory>
#include <vector>

#include "libtorch/adapter/module_layout.hpp"
#include "record/framework.hpp"

namespace repro::libtorch {

/// A module, or a tensor that is in none. It owns the tensors, so that their final state can be hashed after the
/// program has dropped them.
class HeldModel : public record::ModelSource {
 public:
  /// It leaves out the tensors that are `taken`, so that each has one owner among all models.
  HeldModel(std::shared_ptr<ModuleLayout> its_layout, std::function<bool(record::Handle)> taken)
      : layout(std::move(its_layout)), is_taken_(std::move(taken)) {}
  explicit HeldModel(std::vector<at::Tensor> weights) : tensors_(std::move(weights)) {}

  bool look() override;
  [[nodiscard]] bool holds(std::size_t member, record::Handle tensor) const override {
    return members[member].tensor == tensor;
  }
  std::optional<std::string> mode() override { return layout ? std::optional(layout->mode()) : std::nullopt; }

  [[nodiscard]] const std::vector<at::Tensor>& tensors() const { return tensors_; }
  /// Whether only we keep it alive. Each tensor that `is_held_twice` is in another HeldModel too.
  [[nodiscard]] bool is_dropped(const std::function<bool(const at::Tensor&)>& is_held_twice = {}) const;

  const std::shared_ptr<ModuleLayout> layout;

 private:
  std::vector<at::Tensor> tensors_;  // one for each member
  std::function<bool(record::Handle)> is_taken_;
  unsigned revision_ = 0;
};

}  // namespace repro::libtorch
