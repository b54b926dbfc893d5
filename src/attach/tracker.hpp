#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "attach/catalog.hpp"
#include "torch/operators.hpp"
#include "torch/session.hpp"

namespace repro::attach {

/// Finds forwards, batches and models in the operators and calls of a program that knows nothing of us.
///
/// A forward begins with the first operator, gradients on, that brings data and a model together, and lasts until a
/// backward pass or an update. Its batch is the data that meets tensors with gradients on the way.
class Tracker {
 public:
  Tracker(Catalog& catalog, record::Setup setup) : catalog_(&catalog), session_(std::move(setup)) {}

  libtorch::Session& session() { return session_; }

  void on_operator(const libtorch::Operator& call);
  /// A model may have got new parts since its last update, and be gone by the end.
  void on_save(const torch::nn::Module& module);
  void on_backward(const at::Tensor& loss);
  void before_step(const libtorch::Optimizer& optimizer);
  /// Follows `before_step` at once, or after the closure's first run where there is one.
  void on_gradients(const libtorch::Optimizer& optimizer);
  void after_step(const libtorch::Optimizer& optimizer);
  void leave_forward();

 private:
  struct Inputs;

  Inputs sort_inputs(const libtorch::Operator& call);
  libtorch::Model& adopt(const at::Tensor& tensor);
  void adopt_optimized();
  void enter_forward();
  void ensure_forward();
  void take_batch(const at::Tensor& tensor);

  Catalog* catalog_;
  libtorch::Session session_;
  unsigned adopted_revision_ = 0;
  bool model_touched_ = false;
  bool in_forward_ = false;
  bool forward_in_step_ = false;
  bool gradients_taken_ = false;
  std::size_t inputs_ = 0;
  std::unordered_map<const c10::TensorImpl*, std::pair<WeakTensor, std::int64_t>> taken_;  // with their versions
};

}  // namespace repro::attach
