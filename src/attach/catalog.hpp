#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "torch/optimizers.hpp"
#include "torch/outline.hpp"

namespace repro::attach {

using libtorch::Outline;
using libtorch::WeakTensor;

/// The modules and optimizers that the program has shown, whether or not they get recorded. It keeps none alive.
class Catalog {
 public:
  struct OptimizerEntry {
    std::uint32_t index = 0;
    std::int64_t updates = 0;
  };

  Outline& add(const torch::nn::Module& module);
  void add(const libtorch::Optimizer& optimizer, const torch::optim::OptimizerParamGroup& group);

  /// The largest known module that holds this parameter or buffer: calls on submodules are seen too.
  std::shared_ptr<Outline> root_of(const at::Tensor& tensor);
  /// Looks at all living modules again, for tensors that they have gained.
  void refresh();

  /// Parameters that were given to an optimizer, in order.
  [[nodiscard]] const std::vector<WeakTensor>& optimized() const { return optimized_; }
  [[nodiscard]] bool is_optimized(const at::Tensor& tensor) const;
  /// Goes up when `optimized` grows.
  [[nodiscard]] unsigned revision() const { return revision_; }
  OptimizerEntry& entry(const libtorch::Optimizer& optimizer);

 private:
  void index_tensors();

  std::unordered_map<const torch::nn::Module*, std::shared_ptr<Outline>> modules_;
  std::vector<std::weak_ptr<Outline>> in_order_;
  std::unordered_map<const c10::TensorImpl*, std::pair<WeakTensor, std::shared_ptr<Outline>>> roots_;
  bool indexed_ = true;
  std::size_t purge_at_ = 64;
  std::vector<WeakTensor> optimized_;
  std::unordered_set<const c10::TensorImpl*> optimized_addresses_;
  unsigned revision_ = 0;
  std::unordered_map<const void*, OptimizerEntry> optimizers_;
  std::uint32_t optimizer_count_ = 0;
};

}  // namespace repro::attach
