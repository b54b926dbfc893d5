// An ordinary LibTorch program that knows nothing of repro-audit. demo.sh records and compares it.
//
//   train                 trains for 3 epochs, and saves a checkpoint after the second
//   train spawn           trains in a worker process with one thread, as Ray and torchrun set their workers up
//   train resume          resumes from the checkpoint, and forgets the generator
//   train resume-whole    resumes with the generator too
#include <ATen/CPUGeneratorImpl.h>
#include <sys/wait.h>
#include <torch/nn.h>
#include <torch/optim/adamw.h>
#include <torch/serialize.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

struct ClassifierImpl : torch::nn::Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(256, 512));
  torch::nn::LayerNorm norm = register_module("norm", torch::nn::LayerNorm(torch::nn::LayerNormOptions({512})));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.1));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(512, 10));

  torch::Tensor forward(const torch::Tensor& x) { return head(dropout(norm(hidden(x)).relu())); }
};
TORCH_MODULE(Classifier);

int train_in_worker(const char* program) {
  if (fork() == 0) {
    setenv("OMP_NUM_THREADS", "1", 1);
    execl(program, program, nullptr);
    _exit(127);
  }
  int status = 1;
  wait(&status);
  return status == 0 ? 0 : 1;
}

/// `repro check` gives each run a folder of its own.
std::string saved(const std::string& name) {
  const char* folder = std::getenv("REPRO_RUN_DIR");
  return folder ? folder + ("/" + name) : name;
}

void train(std::string_view mode) {
  torch::manual_seed(0);
  const auto samples = torch::randn({256, 256});
  const auto labels = torch::randint(10, {256}, torch::kLong);
  Classifier model;
  torch::optim::AdamW optimizer(model->parameters(), 1e-3);
  auto generator = at::detail::getDefaultCPUGenerator();

  const bool resumes = mode.starts_with("resume");
  if (resumes) {
    torch::load(model, saved("model.pt"));
    torch::load(optimizer, saved("optimizer.pt"));
  }
  if (mode == "resume-whole") {
    torch::Tensor state;
    torch::load(state, saved("generator.pt"));
    generator.set_state(state);
  }
  for (int epoch = resumes ? 2 : 0; epoch < 3; ++epoch) {
    torch::Tensor loss;
    for (const auto& batch : torch::randperm(256, torch::kLong).split(64)) {
      optimizer.zero_grad();
      loss = torch::nn::functional::cross_entropy(model(samples.index({batch})), labels.index({batch}));
      loss.backward();
      optimizer.step();
    }
    std::printf("epoch %d: loss %.6f\n", epoch + 1, loss.item<double>());
    if (epoch == 1) {
      torch::save(model, saved("model.pt"));
      torch::save(optimizer, saved("optimizer.pt"));
      torch::save(generator.get_state(), saved("generator.pt"));
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view mode = count > 1 ? arguments[1] : "";
  if (mode == "spawn") return train_in_worker(arguments[0]);
  train(mode);
}
