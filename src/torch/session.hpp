#pragma once

#include <ATen/core/Generator.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "record/stream.hpp"
#include "torch/models.hpp"
#include "torch/optimizers.hpp"

namespace repro::libtorch {

/// What is recorded at each moment of LibTorch training. The Recorder and the preloaded library find the moments.
class Session {
 public:
  explicit Session(record::Setup setup);

  record::Stream& stream() { return *stream_; }
  Models& models() { return models_; }

  /// Runs `action` while the stream records. Nothing that it throws reaches the program.
  template <typename Action>
  void attempt(Action action) noexcept {
    if (!stream_->recording()) return;
    try {
      action();
      stream_->launch();
    } catch (const std::exception& error) {
      stream_->stop(error.what());
    }
  }

  /// In a forked child, leaves the parent's stream to the parent and starts one of its own.
  void restart_in_child();

  /// A `borrowed` generator may be gone by the end, and is not read then.
  void add_generator(std::string name, std::function<record::Generator()> read, bool borrowed);
  /// Call for a model that is adopted after the first forward has begun, before it runs.
  void join(Model& model);
  void retire_dropped_models();

  void enter_forward();
  /// Notes that a model which is not resident runs in this step.
  void enter_model(Model& model);
  void batch(std::string_view name, const at::Tensor& tensor);
  /// Adds to step 0, for as long as that is open.
  void initial_optimizer_state(const Optimizer& optimizer);

  /// `optimizer` is null for a hand-written update.
  void before_update(const Optimizer* optimizer, const std::vector<at::Tensor>& parameters, record::Update update);
  void after_update(const Optimizer* optimizer);

  /// From here on, what the program lent us may be gone.
  void return_borrowed();
  void finish(bool ok);

 private:
  struct Source {
    std::string name;
    std::function<record::Generator()> read;
    bool borrowed;
  };

  std::vector<Model*> select_models(bool all);
  void note_device(const at::Tensor& tensor);
  void record_generators(record::Step& step);
  void record_mode(const Model& model);

  std::unique_ptr<record::Stream> stream_;
  Models models_;
  std::vector<Source> generators_;
  std::vector<c10::Device> devices_;
  record::Update update_;
  bool update_is_full_ = true;
};

}  // namespace repro::libtorch
