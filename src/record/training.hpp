// The state machine: what is recorded at each moment of training. Adapters find the moments, and call these events.
#pragma once

#include "record/models.hpp"
#include "record/stream_writer.hpp"

namespace repro::record {

/// Numbered from 0 in the order that they come.
using OptimizerId = std::uint32_t;

/// An adapter adds a pass's own values, such as the batch and the loss, to `writer().current()` after the event.
class Training {
 public:
  Training(Framework& framework, Setup setup);
  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;

  [[nodiscard]] StreamWriter& writer() const { return *writer_; }
  /// For an end that has to wait for the exit status, when the adapter may be gone.
  [[nodiscard]] std::shared_ptr<StreamWriter> shared_writer() const { return writer_; }
  /// In a forked child, leaves the parent's stream to the parent and starts one of its own, with the same models.
  void restart();

  // Objects appear, change and go.

  ModelId add_module(std::unique_ptr<ModelSource> source, std::string_view name = {});
  ModelId add_tensor(std::unique_ptr<ModelSource> source, std::string_view name = {});
  /// It is then recorded at every step, and not only in those that run or update it.
  void watch(ModelId model);
  /// Some model may have other parts than it had.
  void models_changed();
  /// Its final state is read now, and goes to the end record: when it dies may be the collector's choice.
  void model_gone(ModelId model);
  /// Likewise for these tensors of it, while the others live on.
  void part_gone(ModelId model, std::span<const Handle> tensors);
  [[nodiscard]] const Model* owner(Handle tensor) const;

  OptimizerId add_optimizer(std::shared_ptr<OptimizerSource> source);
  /// It has new parameters, or a state was loaded into it.
  void optimizer_changed(OptimizerId optimizer);
  /// Has the adapter find the models of new parameters. Not when an optimizer is made, since the program may build
  /// the whole model only after a part of it; but no later than when it runs one.
  void find_optimized_models();
  /// An optimizer is made or a checkpoint loaded. A forward before that, with no backward, only found shapes. Returns
  /// whether there was one: then it is taken back, and with it all models that are not watched.
  bool set_up();

  // A step.

  void forward();
  /// Call for each model that runs in the forward, before its inputs are recorded.
  void model_runs(ModelId model);
  /// A backward pass, or anything else that needs a forward to have been. Creates the log.
  void backward();
  /// `is_skipped` where a loss scaler will leave the weights and the count as they are.
  void before_update(OptimizerId id, bool is_skipped = false);
  /// `inner` are the optimizers to which this one has passed the update on.
  void after_update(OptimizerId id, std::span<const std::shared_ptr<OptimizerSource>> inner = {});
  /// For an update with no optimizer: the gradients of these, or with none of all weights; and then the update.
  void gradients_by_hand(std::optional<std::span<const Handle>> parameters = std::nullopt);
  void update_by_hand();
  /// A step of something that trains no model, such as a search. Its values must follow `writer().begin()`.
  void report();
  /// Takes the final state, and lets go of all models. The writer ends apart from this.
  void end();

  [[nodiscard]] bool has_new_parameters() const { return has_new_parameters_; }
  [[nodiscard]] bool is_in_step() const { return forward_in_step_; }
  /// Where the environment goes: step 0 until that is closed.
  [[nodiscard]] Step& environment_step() const {
    return writer_->steps() == 0 ? writer_->initial() : writer_->current();
  }

 private:
  enum class Moment : std::uint8_t { first, step, last };

  struct Optimizer {
    std::shared_ptr<OptimizerSource> source;
    std::vector<Handle> parameters{};
    std::vector<std::shared_ptr<NamedTensor>> names{};  // of those; null for one that is in no model
    std::int64_t updates = 0;
    std::optional<std::int64_t> count{};  // its own, after the last update that we saw
    std::int64_t last_step = 0;
    bool in_initial_state = false;
    bool starts_lazily = false;  // step 0 has no values for some of its parameters
  };

  ModelId joined(Model& model);
  /// Returns those that no model holds.
  std::vector<Handle> name_parameters(Optimizer& optimizer);
  void adopt_parameters(Optimizer& optimizer);
  void begin();

  void record_tensor(Step& step, Slot& slot, Handle tensor, Role role);
  void record_mode(Model& model);
  void record_state(Step& step, std::span<Model* const> models, Moment moment);
  /// Nothing where it need not or must not be read now.
  std::optional<Role> role_of(NamedTensor& named, Moment moment);
  void keep_final_state(NamedTensor& named);
  void record_gradient(NamedTensor& named, Handle parameter);
  void record_initial_state(Optimizer& optimizer);
  /// Passes over the parameters that have been taken since `++pass_`.
  void record_optimizer_state(Step& step, Optimizer& optimizer);
  void commit(Update update, std::span<Optimizer* const> optimizers);
  std::vector<Model*> all_models();

  Framework* framework_;
  std::shared_ptr<StreamWriter> writer_;
  Models models_;
  std::map<OptimizerId, Optimizer> optimizers_;
  OptimizerId next_optimizer_ = 0;
  std::optional<std::int64_t> coming_count_;  // of the update under way
  std::int64_t steps_without_optimizer_ = 0;
  std::set<std::string> borrowed_;  // final states that were not read
  std::uint64_t pass_ = 0;
  bool has_new_parameters_ = false;
  bool forward_in_step_ = false;
  bool has_ended_ = false;
};

}  // namespace repro::record
