#include "repro/recorder.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "common/system.hpp"
#include "libtorch/adapter/exiting.hpp"
#include "libtorch/adapter/recorder_lock.hpp"
#include "libtorch/adapter/runtime.hpp"
#include "libtorch/recorder/update_finder.hpp"

namespace repro {

using libtorch::RecorderLock;
using log::Channel;

namespace {

/// Tells the preloaded library, if there is one, that a Recorder has begun or ended, so that nothing is recorded twice.
void tell_preload(int recorders) {
  if (void* function = dlsym(RTLD_DEFAULT, "repro_preload_recorders"))
    reinterpret_cast<void (*)(int)>(function)(recorders);
}

record::Setup make_setup(const std::filesystem::path& path, const RecorderOptions& options) {
  record::Setup setup;
  setup.role = options.stream;
  setup.method = "recorder";
  setup.wrapper = record::find_wrapper();
  setup.path = path;
  setup.overwrite = options.force;
  setup.options = {options.full_detail, options.every, log::patterns_in(options.include),
                   log::patterns_in(options.exclude)};
  return setup;
}

}  // namespace

struct Recorder::Impl {
  explicit Impl(record::Setup setup) : adapter(std::move(setup)) {}

  /// Never destroyed, since it is needed while the program exits.
  static std::vector<Impl*>& live() {
    static auto* all = new std::vector<Impl*>;
    return *all;
  }

  static bool before_operator(const libtorch::Operator& call) noexcept {
    if (!call.is_in_place() || call.inputs.empty()) return false;
    const RecorderLock lock;
    if (!lock) return false;
    bool any = false;
    for (auto* impl : live()) {
      impl->adapter.attempt([&] {
        if (impl->updates.before_write(call)) any = impl->ends_with_operator = true;
      });
    }
    return any;
  }

  static void after_operator(std::span<const c10::IValue> /*outputs*/) noexcept {
    const RecorderLock lock;
    if (!lock) return;
    for (auto* impl : live()) {
      if (std::exchange(impl->ends_with_operator, false)) impl->adapter.attempt([&] { impl->updates.settle(); });
    }
  }

  /// exit() runs no destructor of a local Recorder.
  static void finish_all(int status, void* /*argument*/) {
    libtorch::note_that_streams_are_gone();
    const RecorderLock lock;
    while (lock && !live().empty()) live().back()->finish(status == 0);
  }

  /// Registers that again, so that it runs before the handlers of a CUDA that was started after the Recorder.
  static void finish_first_at_exit() { [[maybe_unused]] static const int registered = on_exit(finish_all, nullptr); }

  template <typename Action>
  static void run(const std::shared_ptr<Impl>& impl, Action action) noexcept {
    const RecorderLock lock;
    if (!lock || !impl) return;
    impl->adapter.attempt([&] { action(*impl); });
    if (impl->adapter.writer().steps() > 0) finish_first_at_exit();
  }

  /// For the user's own values.
  template <typename Action>
  static void add(const std::shared_ptr<Impl>& impl, Use use, Action action) noexcept {
    run(impl, [&](Impl& self) {
      if (!self.updates.in_pass()) self.updates.settle();
      action(self.adapter.writer().current(), use == Use::output   ? Channel::output
                                              : use == Use::config ? Channel::config
                                                                   : Channel::metric);
    });
  }

  void finish(bool ok) noexcept {
    if (std::erase(live(), this) == 0) return;
    adapter.attempt([&] {
      adapter.return_borrowed();
      updates.return_borrowed();
    });
    adapter.finish(ok);
    tell_preload(-1);
  }

  /// A forked child must not write to its parent's log.
  void follow_fork() {
    if (!adapter.writer().inherited() || std::ranges::count(live(), this) == 0) return;
    if (adapter.writer().setup().wrapper) {
      adapter.training().restart();
      updates.restart();
    } else if (!std::exchange(warned_of_fork, true)) {
      warn(
          "a forked child trains with its parent's Recorder, and is not recorded. Create a Recorder in the child, "
          "or run the program under `repro record`.");
    }
  }

  std::string generator_name(std::string_view given) {
    return given.empty() ? "generator" + std::to_string(generators++) : std::string(given);
  }

  libtorch::Adapter adapter;
  libtorch::UpdateFinder updates{adapter};
  std::vector<std::pair<const torch::nn::Module*, std::weak_ptr<libtorch::ModuleLayout>>> modules;  // borrowed
  int generators = 0;
  int exceptions = std::uncaught_exceptions();
  bool ends_with_operator = false;
  bool warned_of_fork = false;
};

Recorder::Recorder(const std::filesystem::path& path, const RecorderOptions& options) {
  const RecorderLock lock;
  impl_ = std::make_shared<Impl>(make_setup(path, options));
  auto& writer = impl_->adapter.writer();
  // Under `repro record` the place is not the program's choice, so trouble with it must not end the program.
  if (writer.setup().wrapper) {
    writer.open_or_stop();
  } else {
    writer.open();
  }
  libtorch::await_threads_end();
  tell_preload(1);
  Impl::live().push_back(impl_.get());
  libtorch::observe_operators(Impl::before_operator, Impl::after_operator, /*needs_outputs=*/false);
  // Registered after HDF5's own exit handler, so that it runs before it.
  [[maybe_unused]] static const int registered = on_exit(Impl::finish_all, nullptr);
}

Recorder::~Recorder() {
  if (impl_) close(std::uncaught_exceptions() <= impl_->exceptions);
}

void Recorder::close(bool succeeded) {
  const RecorderLock lock;
  if (lock && impl_) impl_->finish(succeeded);
}

void Recorder::watch(const torch::nn::Module& model, std::string_view name) {
  Impl::run(impl_, [&](Impl& self) {
    self.adapter.remove_dropped_models();
    if (self.adapter.find(model)) return;
    const auto layout = std::make_shared<libtorch::ModuleLayout>(model);
    self.adapter.training().watch(self.adapter.add_module(layout, name));
    if (!layout->is_owned()) self.modules.emplace_back(&model, layout);
  });
}

void Recorder::watch(const at::Tensor& weight, std::string_view name) {
  Impl::run(impl_, [&](Impl& self) {
    if (weight.defined() && !self.adapter.is_recorded(weight))
      self.adapter.training().watch(self.adapter.add_tensor(weight, name));
  });
}

void Recorder::watch(const torch::optim::Optimizer& optimizer) {
  Impl::run(impl_, [&](Impl& self) { self.updates.watch(optimizer); });
}

void Recorder::watch(const at::Generator& generator, std::string_view name) {
  Impl::run(impl_, [&](Impl& self) {
    if (!generator.defined()) return;
    self.adapter.add_generator(
        self.generator_name(name), [generator] { return libtorch::read_generator(generator); }, false);
  });
}

void Recorder::watch_engine(std::string_view name, std::function<std::string()> state) {
  Impl::run(impl_, [&](Impl& self) {
    auto read = [state = std::move(state)] { return record::Generator{"std", state(), std::nullopt, std::nullopt}; };
    self.adapter.add_generator(self.generator_name(name), std::move(read), true);
  });
}

void Recorder::unwatch(const torch::nn::Module& model) {
  Impl::run(impl_, [&](Impl& self) {
    self.updates.settle();
    if (const auto found = self.adapter.find(model)) self.adapter.remove(*found);
  });
}

void Recorder::unwatch(const torch::optim::Optimizer& optimizer) {
  Impl::run(impl_, [&](Impl& self) { self.updates.unwatch(optimizer); });
}

Recorder::Step Recorder::step(const std::vector<at::Tensor>& batch) {
  if (const RecorderLock lock; lock && impl_) impl_->follow_fork();
  Impl::run(impl_, [&](Impl& self) {
    self.updates.settle();
    self.adapter.remove_dropped_models();
    std::erase_if(self.modules, [](const auto& item) { return item.second.expired(); });
    for (const auto& [module, layout] : self.modules) layout.lock()->look(*module);
    self.updates.prepare_pass();
    self.adapter.training().forward();
    self.updates.pass_started();
    for (std::size_t i = 0; i < batch.size(); ++i) self.adapter.batch("input." + std::to_string(i), batch[i]);
  });
  return Step(impl_);
}

Recorder::Step::Step(std::shared_ptr<Impl> impl) : impl_(std::move(impl)), exceptions_(std::uncaught_exceptions()) {}

Recorder::Step::~Step() {
  Impl::run(impl_, [&](Impl& self) { self.updates.end_pass(/*completed=*/std::uncaught_exceptions() <= exceptions_); });
}

at::Tensor Recorder::Step::loss(at::Tensor value, std::string_view name) {
  Impl::run(impl_, [&](Impl& self) {
    self.updates.settle_at_loss();
    libtorch::record_tensor(self.adapter.writer().current(), Channel::loss, name, value);
  });
  return value;
}

void Recorder::Step::label(std::string_view text) {
  Impl::run(impl_, [&](Impl& self) {
    self.adapter.writer().current().text(Channel::setting, "label", text, record::Role::lead);
  });
}

void Recorder::add_boolean(Use use, std::string_view name, bool value) {
  Impl::add(impl_, use, [&](record::Step& step, Channel channel) { step.boolean(channel, name, value); });
}

void Recorder::add_integer(Use use, std::string_view name, std::int64_t value) {
  Impl::add(impl_, use, [&](record::Step& step, Channel channel) { step.integer(channel, name, value); });
}

void Recorder::add_real(Use use, std::string_view name, double value) {
  Impl::add(impl_, use, [&](record::Step& step, Channel channel) { step.real(channel, name, value); });
}

void Recorder::add_text(Use use, std::string_view name, std::string_view value) {
  Impl::add(impl_, use, [&](record::Step& step, Channel channel) { step.text(channel, name, value); });
}

void Recorder::add_tensor(Use use, std::string_view name, const at::Tensor& value) {
  Impl::add(impl_, use,
            [&](record::Step& step, Channel channel) { libtorch::record_tensor(step, channel, name, value); });
}

void Recorder::add_bytes(Use use, std::string_view name, std::span<const std::byte> value) {
  Impl::add(impl_, use, [&](record::Step& step, Channel channel) { step.bytes(channel, name, value); });
}

}  // namespace repro
