#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "libtorch/adapter/adapter.hpp"
#include "libtorch/adapter/operators.hpp"
#include "libtorch/attach/catalog.hpp"

namespace repro::attach {

/// Finds forwards, batches and models in the operators and calls of a program that knows nothing of us.
///
/// A forward begins with the first operator, gradients on, that brings data and a model together, and lasts until a
/// backward pass or an update. Its batch is the data that meets tensors with gradients on the way.
class ForwardFinder {
 public:
  ForwardFinder(Catalog& catalog, record::Setup setup);

  libtorch::Adapter& adapter() { return adapter_; }

  void on_operator(const libtorch::Operator& call);
  /// A model may have got new parts since its last update, and be gone by the end.
  void on_save(const torch::nn::Module& module);
  void on_backward(const at::Tensor& loss);
  void before_step() { gradients_taken_ = false; }
  /// Follows `before_step` at once, or after the closure's first run where there is one.
  void on_gradients(const libtorch::Optimizer& optimizer);
  void after_step(const libtorch::Optimizer& optimizer);
  void leave_forward();

 private:
  struct Inputs;

  Inputs sort_inputs(const libtorch::Operator& call);
  void add_new_optimizers();
  /// Runs `action` with the optimizer's id, while it can be read.
  template <typename Action>
  void within(const libtorch::Optimizer& optimizer, Action action);
  void take_batch(const at::Tensor& tensor);

  Catalog* catalog_;
  libtorch::Adapter adapter_;
  std::map<std::uint64_t, record::OptimizerId> optimizers_;  // by their numbers in the catalog
  unsigned known_revision_ = 0;
  bool model_touched_ = false;
  bool in_forward_ = false;
  bool gradients_taken_ = false;
  std::size_t inputs_ = 0;
  std::unordered_map<const c10::TensorImpl*, std::pair<WeakTensor, std::int64_t>> taken_;  // with their versions
};

}  // namespace repro::attach
