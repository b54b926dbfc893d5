#pragma once

#include "libtorch/testing.hpp"

namespace repro::test {

namespace nn = torch::nn;
namespace optim = torch::optim;

/// A seeded model, and what a loop does with it.
struct Training {
  Training() {
    torch::manual_seed(0);
    model = nn::Sequential({{"body", nn::Linear(4, 6)},
                            {"norm", nn::BatchNorm1d(6)},
                            {"drop", nn::Dropout(0.2)},
                            {"head", nn::Linear(6, 1)}});
  }

  torch::Tensor loss(const torch::Tensor& x) { return model->forward(x).pow(2).mean(); }

  /// One pass up to the gradients; `update` does the rest.
  template <typename Update>
  void pass(Recorder& recorder, Update update) {
    const auto x = torch::randn({8, 4});
    auto step = recorder.step(x);
    step.loss(loss(x)).backward();
    update();
  }

  void passes(Recorder& recorder, optim::Optimizer& optimizer, int count) {
    for (int i = 0; i < count; ++i) {
      optimizer.zero_grad();
      pass(recorder, [&] { optimizer.step(); });
    }
  }

  nn::Sequential model;
};

inline std::unique_ptr<optim::Optimizer> stock_optimizer(const std::string& name,
                                                         const std::vector<torch::Tensor>& parameters) {
  if (name == "SGD")
    return std::make_unique<optim::SGD>(parameters, optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.1));
  if (name == "Adam") return std::make_unique<optim::Adam>(parameters, optim::AdamOptions().amsgrad(true));
  if (name == "AdamW") return std::make_unique<optim::AdamW>(parameters);
  if (name == "Adagrad") return std::make_unique<optim::Adagrad>(parameters);
  if (name == "RMSprop") return std::make_unique<optim::RMSprop>(parameters, optim::RMSpropOptions().momentum(0.5));
  return std::make_unique<optim::LBFGS>(parameters, optim::LBFGSOptions(0.1).max_iter(3));
}

inline std::string digest_text(const torch::Tensor& tensor) {
  return std::to_string(digest::digest_of(digest::float32, tensor.sizes(),
                                          {static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()}));
}

inline const Names all_weights{"body.weight", "body.bias", "norm.weight", "norm.bias", "head.weight", "head.bias"};

}  // namespace repro::test
