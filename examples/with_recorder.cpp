// A loop with a Recorder of its own: `with_recorder LOG`. The lines that it takes are marked.
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <repro/recorder.hpp>  // 1

int main(int count, char** arguments) {
  torch::manual_seed(0);
  torch::nn::Linear model(8, 1);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));
  repro::Recorder recorder(count > 1 ? arguments[1] : "run.h5", model, optimizer);  // 2

  for (int i = 0; i < 10; ++i) {
    const auto x = torch::randn({16, 8});
    const auto y = x.sum(1, true);
    auto step = recorder.step(x, y);  // 3
    optimizer.zero_grad();
    const auto loss = torch::mse_loss(model(x), y);
    step.loss(loss);  // 4
    loss.backward();
    optimizer.step();
  }
}
