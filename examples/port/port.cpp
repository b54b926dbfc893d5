// A port of model.py, with the mistakes that ports often have: port infer|train [script] [MISTAKE].
// It starts from model.pt, which `python model.py export` writes. With `script` it runs that file itself.
//
// The mistakes are `no-eval`, `bgr`, `unscaled`, `layout` and `default-epsilon`.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/script.h>

#include <iostream>
#include <set>

namespace {

namespace nn = torch::nn;
using Words = std::set<std::string>;

struct Classifier : nn::Module {
  explicit Classifier(double epsilon)
      : norm(register_module("norm", nn::BatchNorm2d(nn::BatchNorm2dOptions(8).eps(epsilon)))) {}

  torch::Tensor forward(const torch::Tensor& images) {
    const auto mixed = mix(norm(conv(images)).relu().flatten(2)).relu();
    return head(drop(mixed.flatten(1))).log_softmax(1);
  }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(3, 8, 3).padding(1)));
  nn::BatchNorm2d norm;
  nn::Linear mix = register_module("mix", nn::Linear(64, 16));
  nn::Dropout drop = register_module("drop", nn::Dropout(0.25));
  nn::Linear head = register_module("head", nn::Linear(128, 5));
};

torch::Tensor batch(std::size_t number, const Words& words) {
  std::array<std::uint8_t, 768> pixels{};
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels.at(i) = (i + 1000 * number) * (i + 1000 * number) % 251;
  auto images = words.contains("layout")
                    ? torch::from_blob(pixels.data(), {4, 3, 8, 8}, torch::kByte)
                    : torch::from_blob(pixels.data(), {4, 8, 8, 3}, torch::kByte).permute({0, 3, 1, 2});
  if (words.contains("bgr")) images = images.flip(1);
  return images / (words.contains("unscaled") ? 1 : 255);
}

}  // namespace

int main(int argc, char** argv) try {
  const Words words(argv + 1, argv + argc);
  auto script = torch::jit::load("model.pt");
  Classifier model(words.contains("default-epsilon") ? 1e-5 : 1e-3);
  auto weights = model.parameters();
  for (std::size_t next = 0; const auto& saved : script.parameters()) {
    weights[next].detach().copy_(saved.detach());
    if (words.contains("script")) weights[next] = saved;
    ++next;
  }
  model.train(words.contains("train") || words.contains("no-eval"));
  script.train(model.is_training());

  torch::optim::Adam optimizer(weights, 0.01);
  const torch::AutoGradMode gradients(words.contains("train"));
  for (std::size_t number = 0; number < 3; ++number) {
    const auto images = batch(number, words);
    const auto scores = words.contains("script") ? script.forward({images}).toTensor() : model.forward(images);
    if (words.contains("train")) {
      optimizer.zero_grad();
      torch::nll_loss(scores, torch::arange(4)).backward();
      optimizer.step();
    } else {
      std::cout << scores.argmax(1).view({1, -1}) << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
