#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "libtorch/adapter/adapter.hpp"
#include "libtorch/adapter/operators.hpp"

namespace repro::libtorch {

/// Finds the updates of a loop that calls `optimizer.step()`, or changes its weights, without telling the Recorder.
///
/// An update starts with the first operator that writes to a trained parameter, when the gradients and
/// hyperparameters are still those that it uses. A stock optimizer's ends with its last write. Any other ends when
/// the loop moves on: at the next loss, the next pass, or the end of this one.
class UpdateFinder {
 public:
  explicit UpdateFinder(Adapter& adapter) : adapter_(&adapter) {}

  void watch(const Optimizer& optimizer);
  void unwatch(const Optimizer& optimizer);

  /// Call between `settle` and `Training::forward`, and `pass_started` after it.
  void prepare_pass();
  void pass_started();
  /// `completed` is false where an exception cut the pass short.
  void end_pass(bool completed);
  /// Ends an update that has no last write to wait for.
  void settle();
  /// Like `settle`, except within LBFGS, which takes many losses for one update.
  void settle_at_loss();
  /// Call when the training starts another stream.
  void restart();
  /// Forgets the optimizers, which may be gone.
  void return_borrowed();

  [[nodiscard]] bool in_pass() const { return passes_ > 0; }

  /// Returns whether this operator makes an update's last write, so that `settle` must follow it.
  bool before_write(const Operator& call);

 private:
  struct Updater {
    const Optimizer* optimizer = nullptr;  // null for hand-written updates
    Method method = Method::custom;
    std::optional<record::OptimizerId> id{};
    std::shared_ptr<SeenOptimizer> seen{};
    std::vector<WeakTensor> parameters{};
    std::int64_t updates = 0;
    std::int64_t last_step = 0;  // the stream's step at its last update
    std::int64_t counted = 0;    // the total of its own counts, when last seen
    std::uint64_t backward = 0;  // backward_count() at its last update
    bool expected = false;       // a pass has begun since then

    [[nodiscard]] std::vector<at::Tensor> tensors() const;
    void read_counts();
    void read_parameters();
  };

  /// Those of them that `is_gone` are not read again.
  void remove(const std::function<bool(const Updater&)>& is_gone);
  [[nodiscard]] bool starts_update(const Updater& updater, const Operator& call, const at::Tensor& target) const;
  void start(Updater& updater);
  [[nodiscard]] std::uint64_t fingerprint() const;

  Adapter* adapter_;
  std::list<Updater> optimizers_;
  Updater by_hand_;
  std::unordered_multimap<const void*, Updater*> by_address_;  // of each parameter's first element
  Updater* active_ = nullptr;
  std::int64_t writes_left_ = 0;
  int passes_ = 0;
  std::int64_t steps_at_pass_ = 0;
  std::uint64_t backward_at_pass_ = 0;
  bool writes_are_visible_ = false;
  std::optional<std::uint64_t> fingerprint_;
};

}  // namespace repro::libtorch
