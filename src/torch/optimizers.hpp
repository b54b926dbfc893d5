// Reading the hyperparameters and state of LibTorch's optimizers, under the names that Python gives them.
#pragma once

#include <torch/optim/optimizer.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "torch/models.hpp"

namespace repro::libtorch {

using torch::optim::Optimizer;

/// How an optimizer's `step` shows in the operators that it calls.
enum class Method : std::uint8_t {
  counted,  // Adam, AdamW, Adagrad, RMSprop: raises its count, and then makes the last write to each parameter
  sgd,      // makes one write to each parameter, scaled by the learning rate
  lbfgs,    // writes many times, between calls of the closure
  custom,
};

Method method_of(const Optimizer& optimizer);

std::vector<at::Tensor> parameters_of(const Optimizer& optimizer);

/// The update counts that the optimizer keeps for its parameters.
struct Counts {
  std::int64_t highest = 0;  // 0 where it keeps none
  std::int64_t total = 0;
};
Counts counts_of(const Optimizer& optimizer);

void record_hyperparameters(record::Step& step, const Optimizer& optimizer);

/// All of the optimizer's parameters must be among `models`, which keep weak references to their state.
void record_optimizer_state(record::Step& step, const Optimizer& optimizer, const Models& models);

}  // namespace repro::libtorch
