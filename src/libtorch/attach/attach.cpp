// The recording library's entry point: guards each hook, and follows the process through fork() and exit.
#include <pthread.h>
#include <unistd.h>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/version.h>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "common/system.hpp"
#include "libtorch/adapter/overrides.hpp"
#include "libtorch/adapter/recorder_lock.hpp"
#include "libtorch/attach/forward_finder.hpp"
#include "libtorch/preload/hooks.hpp"
#include "record/overrides.hpp"
#include "record/trace.hpp"
#include "repro/error.hpp"

namespace repro::attach {
namespace {

using libtorch::Optimizer;
using libtorch::RecorderLock;

struct Process {
  record::Wrapper wrapper;
  Catalog catalog{};
  std::unique_ptr<ForwardFinder> finder{};
  bool is_experiment = !record::overrides().empty();
  bool paused = false;
  std::atomic<int> trainers = 0;  // threads that have called us
  bool is_traced = false;
  std::atomic<std::uint64_t> operators = 0;
  bool had_recorder = false;
  bool ended = false;
  bool exit_is_handled = false;
  pid_t writer = 0;  // the process that has a log open
};

// Never destroyed, since it is needed while the program exits.
Process* process = nullptr;

// Threads that only load data never wait for the lock.
thread_local bool thread_trains = false;
thread_local bool thread_is_counted = false;  // among the trainers
thread_local sigset_t usual_signal_mask;

void end_stream(bool ok) {
  const auto finder = std::move(process->finder);
  if (finder && finder->adapter().writer().is_open()) finder->adapter().finish(ok);
}

ForwardFinder& own_finder() {
  if (!process->finder || process->finder->adapter().writer().inherited()) {
    record::Setup setup;
    setup.method = "attached";
    setup.wrapper = process->wrapper;
    process->finder = std::make_unique<ForwardFinder>(process->catalog, std::move(setup));
  }
  return *process->finder;
}

void on_process_exit(int status, void* /*argument*/) {
  const RecorderLock lock;
  if (!lock) return;
  // A program with no optimizer has a stream for its operators alone.
  if (!std::exchange(process->ended, true) && !process->had_recorder && record::trace::has_operators())
    own_finder().adapter().writer().open_or_stop();
  end_stream(status == 0);
}

/// Runs `action` on the catalog. Nothing that it throws reaches the program.
template <typename Action>
void note(Action action) noexcept {
  const RecorderLock lock;
  if (!lock || process->ended) return;
  thread_trains = true;
  if (!std::exchange(thread_is_counted, true) && ++process->trainers > 1) libtorch::observe_again();
  try {
    action();
  } catch (const std::exception& error) {
    process->ended = true;
    warn(std::string("recording stopped: ") + error.what());
    process->wrapper.folder.leave(log::Note::gap, error.what());
  }
}

template <typename Action>
void track(Action action) noexcept {
  note([&] {
    if (process->paused) return;
    auto& adapter = own_finder().adapter();
    adapter.attempt([&] { action(*process->finder); });
    if (!adapter.writer().is_open()) return;
    // Registered after HDF5's own exit handler, so that it runs before it.
    if (!std::exchange(process->exit_is_handled, true)) on_exit(on_process_exit, nullptr);
  });
}

/// A traced program may never open a log before it exits. The handler must run before the destructors of LibTorch's
/// statics, so it is registered anew as the program goes on and makes more of them.
void follow_traced_exit() {
  if (!std::has_single_bit(++process->operators)) return;
  at::detail::getDefaultCPUGenerator();
  log::start_library();
  on_exit(on_process_exit, nullptr);
}

bool on_operator(const libtorch::Operator& call) noexcept {
  if (process->is_traced) follow_traced_exit();
  if (process->is_experiment) {
    const bool trains = thread_trains;
    note(libtorch::apply_overrides);
    thread_trains = trains;
  }
  if (!thread_trains) {
    for (const auto& input : call.inputs) {
      libtorch::for_each_tensor(input, [](const at::Tensor& tensor) { thread_trains |= tensor.requires_grad(); });
    }
  }
  if (thread_trains) track([&](ForwardFinder& finder) { finder.on_operator(call); });
  return false;
}

void saw_module(const void* module) noexcept {
  note([&] { process->catalog.add(*static_cast<const torch::nn::Module*>(module)); });
}

void saving(const void* address) noexcept {
  // A thread that only writes checkpoints is no trainer, and the module may be in use meanwhile.
  if (!thread_trains) return;
  const auto& module = *static_cast<const torch::nn::Module*>(address);
  saw_module(address);
  track([&](ForwardFinder& finder) { finder.on_save(module); });
}

void set_training(const void* module, bool training) noexcept {
  note([&] { process->catalog.add(*static_cast<const torch::nn::Module*>(module)).set_training(training); });
}

void adding_group(const void* optimizer, const void* group) noexcept {
  note([&] {
    process->catalog.add(*static_cast<const Optimizer*>(optimizer),
                         *static_cast<const torch::optim::OptimizerParamGroup*>(group));
    if (process->finder) process->finder->leave_forward();
  });
}

void note_writer() {
  process->writer = getpid();
  pthread_sigmask(SIG_BLOCK, nullptr, &usual_signal_mask);
}

void on_loss(const at::Tensor& loss) noexcept {
  // A backward pass that another one starts is a recomputation.
  if (libtorch::within_operator() || torch::autograd::get_current_graph_task_id() != -1) return;
  track([&](ForwardFinder& finder) {
    finder.on_backward(loss);
    note_writer();
  });
}

// Tensor::backward calls autograd::backward, and whether we see that depends on how LibTorch was linked.
thread_local const void* announced_loss = nullptr;

void tensor_backward(const void* tensor) noexcept {
  const auto& loss = *static_cast<const at::Tensor*>(tensor);
  announced_loss = loss.unsafeGetTensorImpl();
  on_loss(loss);
}

void backward(const void* tensors) noexcept {
  const auto* announced = std::exchange(announced_loss, nullptr);
  for (const auto& loss : *static_cast<const std::vector<at::Tensor>*>(tensors)) {
    if (loss.unsafeGetTensorImpl() != announced) on_loss(loss);
  }
}

void before_step(const void* address, void* closure_address) noexcept {
  const auto& optimizer = *static_cast<const Optimizer*>(address);
  auto& closure = *static_cast<Optimizer::LossClosure*>(closure_address);
  track([&](ForwardFinder& finder) {
    finder.before_step();
    if (!closure) {
      finder.on_gradients(optimizer);
      return;
    }
    closure = [&optimizer, original = closure] {
      libtorch::observe_again();
      auto loss = original();
      track([&](ForwardFinder& later) { later.on_gradients(optimizer); });
      return loss;
    };
  });
}

void after_step(const void* optimizer) noexcept {
  track([&](ForwardFinder& finder) {
    finder.after_step(*static_cast<const Optimizer*>(optimizer));
    note_writer();
  });
}

/// Most of a small model's operators are in these calls, and observing them would cost more than recording does. A
/// second thread that trains may be in its forward meanwhile.
void unobserved(void (*call)(void*), void* context) {
  std::optional<libtorch::NotObserving> quiet;
  if (process->trainers <= 1 && !process->is_experiment) quiet.emplace();
  call(context);
}

void set_paused(bool paused) noexcept {
  note([&] {
    process->paused = paused;
    process->had_recorder = true;
    if (!paused || !process->finder) return;
    // A trial pass before the Recorder was made is no training.
    if (auto& writer = process->finder->adapter().writer(); writer.steps() == 0) writer.discard();
    end_stream(true);
  });
}

/// A signal handler blocks its own signal, and may have interrupted malloc. A child of vfork() shares our memory.
bool may_write_before_exit() {
  if (process->writer != getpid() || !thread_trains) return false;
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (sigismember(&mask, signal) != sigismember(&usual_signal_mask, signal)) return false;
  }
  return true;
}

void exiting(int status) noexcept {
  if (may_write_before_exit()) on_process_exit(status, nullptr);
}

}  // namespace
}  // namespace repro::attach

extern "C" REPRO_API const repro::attach::Hooks* repro_attach_v1(bool at_start) noexcept {
  using namespace repro::attach;  // NOLINT(google-build-using-namespace)
  static constexpr Hooks hooks{saw_module,  saving,     set_training, adding_group, tensor_backward, backward,
                               before_step, after_step, unobserved,   set_paused,   exiting};
  try {
    const auto wrapper = repro::record::find_wrapper();
    if (!wrapper) return nullptr;
    process = new Process{*wrapper};
    wrapper->folder.leave(repro::log::Note::hint,
                          "the program used LibTorch, and took no step with an optimizer of torch::optim");
    repro::libtorch::observe_operators(on_operator, nullptr);
    process->is_traced = at_start && wrapper->options.operators;
    if (process->is_traced) repro::record::trace::start(TORCH_VERSION);
    return &hooks;
  } catch (const std::exception& error) {
    repro::warn(error.what());
    return nullptr;
  }
}
