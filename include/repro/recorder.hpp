// Records a LibTorch training loop, so that `repro-diff` can compare it with another run.
//
//   repro::Recorder recorder("run.h5", model, optimizer);
//   for (auto& batch : *loader) {
//     auto step = recorder.step(batch.data, batch.target);
//     optimizer.zero_grad();
//     step.loss(nll_loss(model(batch.data), batch.target)).backward();
//     optimizer.step();
//   }
//
// Only the constructor throws. Any later failure warns once, and training goes on.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <locale>
#include <memory>
#include <random>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "repro/error.hpp"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace repro {

namespace detail {
// In this order: merely asking whether a module can be called with no arguments is a compile error.
template <typename Engine>
concept StandardEngine = requires { typename Engine::result_type; } && std::uniform_random_bit_generator<Engine>;
}  // namespace detail

struct RecorderOptions {
  bool force = false;        ///< Replace an existing log, once this one holds something.
  bool full_detail = false;  ///< Keep a sketch of each tensor, and hash frozen weights at every step.
  std::string stream{};      ///< The stream's name. By default "main", or "rank3" under a launcher.
  std::int64_t every = 1;    ///< Record gradients and state only at updates whose count is a multiple of this.
  std::vector<std::string> include{};  ///< Record only the gradients and state that match one of these patterns.
  std::vector<std::string> exclude{};  ///< Leave out whatever matches: "rng", "*.running_var" or "buffer:norm.*".
};

class REPRO_API Recorder {
  struct Impl;

 public:
  /// One pass through the loop's body. The recorder notices updates by itself, so a pass may make none or several.
  class [[nodiscard]] Step {
   public:
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step();

    /// Records the loss, and returns it.
    at::Tensor loss(at::Tensor value, std::string_view name = "loss");
    /// Your own name for this step, such as "epoch 3, batch 7". Reports show it; it is never compared.
    void label(std::string_view text);

   private:
    friend class Recorder;
    explicit Step(std::shared_ptr<Impl> impl);

    std::shared_ptr<Impl> impl_;
    int exceptions_;
  };

  /// Creates the log, or throws an Error. Under `repro record`, the log goes to that command's output instead.
  explicit Recorder(const std::filesystem::path& path, const RecorderOptions& options = {});

  /// Also watches a model, and an optimizer or anything else that `watch` takes.
  template <typename... Watched>
    requires(sizeof...(Watched) > 0 && (!std::same_as<std::remove_cvref_t<Watched>, RecorderOptions> && ...))
  explicit Recorder(const std::filesystem::path& path, const Watched&... watched) : Recorder(path, RecorderOptions{}) {
    (watch(watched), ...);
  }
  template <typename Model, typename Optimizer>
  Recorder(const std::filesystem::path& path, const Model& model, const Optimizer& optimizer,
           const RecorderOptions& options)
      : Recorder(path, options) {
    watch(model);
    watch(optimizer);
  }

  Recorder(Recorder&&) noexcept = default;
  Recorder& operator=(Recorder&&) = delete;
  /// Records the final state. During an exception, the run counts as failed.
  ~Recorder();

  /// Adds a model. Its tensors' names get the prefix "NAME/"; with no name, none for the first model, then "model1/".
  /// A module that no shared_ptr owns must live as long as steps are recorded, or be given to `unwatch`.
  void watch(const torch::nn::Module& model, std::string_view name = {});
  /// Adds a tensor that is part of no module, as a weight.
  void watch(const at::Tensor& weight, std::string_view name = {});
  /// Adds an optimizer. It takes the place of any that has already updated the same parameters; otherwise an
  /// optimizer must live as long as steps are recorded, or be given to `unwatch`.
  void watch(const torch::optim::Optimizer& optimizer);
  /// Adds a generator. Torch's default generators are always watched.
  void watch(const at::Generator& generator, std::string_view name = {});
  /// Adds an engine of the standard library. It must live as long as steps are recorded.
  template <typename Engine>
    requires detail::StandardEngine<Engine>
  void watch(const Engine& engine, std::string_view name = {}) {
    watch_engine(name, [&engine] {
      std::ostringstream state;
      state.imbue(std::locale::classic());
      state << engine;
      return state.str();
    });
  }
  template <typename Engine>
    requires detail::StandardEngine<Engine>
  void watch(const Engine&& temporary, std::string_view name = {}) = delete;
  /// A module holder or a smart pointer stands for what it points to.
  template <typename Pointer, typename... Name>
    requires requires(const Pointer& pointer) { *pointer.get(); }
  void watch(const Pointer& pointer, const Name&... name) {
    watch(*pointer.get(), name...);
  }

  void unwatch(const torch::nn::Module& model);
  void unwatch(const torch::optim::Optimizer& optimizer);

  /// Call on entering a training forward, with its inputs and targets. Keep the result until the pass ends.
  template <std::convertible_to<at::Tensor>... Tensors>
  Step step(const Tensors&... batch) {
    return step(std::vector<at::Tensor>{batch...});
  }
  Step step(const std::vector<at::Tensor>& batch);

  /// Records a number, text, tensor or bytes at any time. Repeats of a name within a step are numbered.
  template <typename Value>
  void record(std::string_view name, const Value& value) {
    add(Use::metric, name, value);
  }
  /// Like `record`, for a choice that the run was started with.
  template <typename Value>
  void config(std::string_view name, const Value& value) {
    add(Use::config, name, value);
  }
  /// Like `record`, for the result of an evaluation or a rollout.
  template <typename Value>
  void output(std::string_view name, const Value& value) {
    add(Use::output, name, value);
  }

  /// Ends the log now rather than in the destructor. Later calls record nothing.
  void close(bool succeeded = true);

 private:
  enum class Use : std::uint8_t { output, config, metric };

  template <typename Value>
  void add(Use use, std::string_view name, const Value& value) {
    if constexpr (std::same_as<Value, bool>) {
      add_boolean(use, name, value);
    } else if constexpr (std::integral<Value> || std::is_enum_v<Value>) {
      add_integer(use, name, static_cast<std::int64_t>(value));
    } else if constexpr (std::floating_point<Value>) {
      static_assert(sizeof(Value) <= sizeof(double), "a long double would lose bits: convert it yourself");
      add_real(use, name, value);
    } else if constexpr (std::convertible_to<Value, std::string_view>) {
      add_text(use, name, value);
    } else if constexpr (std::convertible_to<Value, at::Tensor>) {
      add_tensor(use, name, value);
    } else {
      const std::span elements(value);
      using Element = typename decltype(elements)::value_type;
      static_assert(std::is_arithmetic_v<Element> || std::is_enum_v<Element>,
                    "give a number, text, a tensor, or a contiguous range of numbers or bytes");
      add_bytes(use, name, std::as_bytes(elements));
    }
  }

  void add_boolean(Use use, std::string_view name, bool value);
  void add_integer(Use use, std::string_view name, std::int64_t value);
  void add_real(Use use, std::string_view name, double value);
  void add_text(Use use, std::string_view name, std::string_view value);
  void add_tensor(Use use, std::string_view name, const at::Tensor& value);
  void add_bytes(Use use, std::string_view name, std::span<const std::byte> value);
  void watch_engine(std::string_view name, std::function<std::string()> state);

  std::shared_ptr<Impl> impl_;
};

}  // namespace repro
