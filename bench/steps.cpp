// The twin of steps.py: `steps MODEL [recorder|floor|recorder-floor]` reads a count, and prints that many steps' median
// time and its peak memory.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/record_function.h>
#include <torch/nn.h>
#include <torch/optim/adamw.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <repro/recorder.hpp>

#include "floor.hpp"

namespace {

namespace nn = torch::nn;

struct Workload {
  nn::Sequential model;
  torch::Tensor x;
  torch::Tensor y;
};

torch::Tensor classes(std::int64_t count, torch::IntArrayRef shape) {
  return torch::randint(count, shape, torch::kLong);
}

Workload cnn() {
  nn::Sequential model;
  int channels = 3;
  for (const int width : {32, 32, 64, 64, 128, 128}) {
    model->push_back(nn::Conv2d(
        nn::Conv2dOptions(channels, width, 3).stride(width > channels && channels > 3 ? 2 : 1).padding(1).bias(false)));
    model->push_back(nn::BatchNorm2d(width));
    model->push_back(nn::ReLU());
    channels = width;
  }
  model->extend(*nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(channels, 10)));
  return {model, torch::randn({32, 3, 32, 32}), classes(10, {32})};
}

// LibTorch's layer takes the sequence first.
Workload transformer() {
  const nn::TransformerEncoderLayer layer(nn::TransformerEncoderLayerOptions(256, 4).dim_feedforward(1024));
  return {nn::Sequential(nn::Embedding(4096, 256), nn::TransformerEncoder(layer, 4), nn::Linear(256, 4096),
                         nn::Flatten(nn::FlattenOptions().start_dim(0).end_dim(1))),
          classes(4096, {128, 8}), classes(4096, {1024})};
}

Workload make(const std::string& name) {
  if (name == "cnn") return cnn();
  if (name == "transformer") return transformer();
  if (name == "mlp") {
    return {nn::Sequential(nn::Linear(784, 512), nn::ReLU(), nn::Dropout(0.1), nn::Linear(512, 512), nn::ReLU(),
                           nn::Linear(512, 10)),
            torch::randn({128, 784}), classes(10, {128})};
  }
  nn::Sequential tiny;
  for (int i = 0; i < 5; ++i) tiny->push_back(nn::Linear(4, 4));
  return {tiny, torch::randn({2, 4}), classes(4, {2})};
}

/// A step with the work of floor.hpp, and with an observer that does nothing. `repro record` needs one to find the
/// forward and the loss, and a Recorder to find the update.
class FloorStep {
 public:
  explicit FloorStep(bool of_recorder) : of_recorder_(of_recorder) {
    const auto before = [](const at::RecordFunction&) { return std::unique_ptr<at::ObserverContext>(); };
    const auto after = [](const at::RecordFunction&, at::ObserverContext*) {};
    observer_ = at::addGlobalCallback(at::RecordFunctionCallback(before, after)
                                          .needsInputs(true)
                                          .needsOutputs(!of_recorder)
                                          .scopes({at::RecordScope::FUNCTION}));
    at::disableCallback(observer_);
  }

  void train(Workload& work, torch::optim::AdamW& optimizer) {
    optimizer.zero_grad();
    hash_generator();
    hash(work.x);
    hash(work.y);
    torch::Tensor loss;
    observed(!of_recorder_, [&] { loss = nn::functional::cross_entropy(work.model->forward(work.x), work.y); });
    hash(loss);
    loss.backward();
    const auto& weights = optimizer.param_groups()[0].params();
    for (const auto& weight : weights) hash(weight.grad());
    observed(of_recorder_, [&] { optimizer.step(); });
    for (const auto& weight : weights) hash(weight);
    for (const auto& weight : weights) {
      const auto& state =
          static_cast<torch::optim::AdamWParamState&>(*optimizer.state().at(weight.unsafeGetTensorImpl()));
      hash(state.exp_avg());
      hash(state.exp_avg_sq());
    }
    hash_generator();
    floor_commit();
  }

 private:
  static void hash(const torch::Tensor& tensor) {
    const Memory memory{tensor.const_data_ptr(), tensor.numel() * tensor.element_size()};
    floor_hash(&memory, 1, tensor.is_floating_point());
  }

  static void hash_generator() {
    const auto state = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>()->engine();
    const Memory memory{&state, sizeof state};
    floor_hash(&memory, 1, /*with_sketch=*/false);
  }

  template <typename Action>
  void observed(bool is_observed, Action action) const {
    if (is_observed) at::reenableCallback(observer_);
    action();
    if (is_observed) at::disableCallback(observer_);
  }

  bool of_recorder_;
  at::CallbackHandle observer_;
};

std::string peak_memory() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  status >> word;
  return word;
}

}  // namespace

int main(int count, char** arguments) {
  torch::manual_seed(0);
  auto work = make(count > 1 ? arguments[1] : "");
  auto& [model, x, y] = work;
  torch::optim::AdamW optimizer(model->parameters());
  std::optional<repro::Recorder> recorder;
  const std::string variant = count > 2 ? arguments[2] : "";
  if (variant == "recorder") recorder.emplace("own.h5", model, optimizer, repro::RecorderOptions{.force = true});
  std::optional<FloorStep> floor;
  if (variant.ends_with("floor")) floor.emplace(variant == "recorder-floor");
  for (std::size_t steps = 0; std::cin >> steps;) {
    std::vector<double> times(steps);
    for (auto& time : times) {
      const auto start = std::chrono::steady_clock::now();
      const auto train = [&](auto with_loss) {
        optimizer.zero_grad();
        with_loss(nn::functional::cross_entropy(model->forward(x), y)).backward();
        optimizer.step();
      };
      if (recorder) {
        auto step = recorder->step(x, y);
        train([&](const torch::Tensor& loss) { return step.loss(loss); });
      } else if (floor) {
        floor->train(work, optimizer);
      } else {
        train([](torch::Tensor loss) { return loss; });
      }
      time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(times);
    std::cout << times[steps / 2] << ' ' << peak_memory() << '\n' << std::flush;
  }
}
