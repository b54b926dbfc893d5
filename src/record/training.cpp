#include "record/training.hpp"

#include <algorithm>
#include <ranges>

#include "log/model_names.hpp"
#include "repro/error.hpp"

namespace repro::record {

Training::Training(Framework& framework, Setup setup)
    : framework_(&framework),
      writer_(std::make_shared<StreamWriter>(std::move(setup))),
      models_([this](const std::string& name) {
        if (!writer_->recording() || !writer_->begun()) return;
        writer_->forget_weight(name);
        writer_->current().text(Channel::setting, std::string(log::dropped_lead) + name, "", Role::lead);
      }) {}

void Training::restart() {
  writer_ = std::make_shared<StreamWriter>(writer_->setup());
  for (auto& [id, optimizer] : optimizers_) optimizer.in_initial_state = false;
  coming_count_.reset();
  forward_in_step_ = false;
}

std::vector<Model*> Training::all_models() {
  std::vector<Model*> all;
  for (auto& [id, model] : models_.all()) all.push_back(&model);
  return all;
}

// Step 0 stays open until the first update, for the models that are found by then.
ModelId Training::joined(Model& model) {
  if (writer_->begun() && writer_->steps() == 0) record_state(writer_->initial(), std::array{&model}, Moment::first);
  return model.id;
}

ModelId Training::add_module(std::unique_ptr<ModelSource> source, std::string_view name) {
  return joined(models_.add_module(std::move(source), name));
}

ModelId Training::add_tensor(std::unique_ptr<ModelSource> source, std::string_view name) {
  return joined(models_.add_tensor(std::move(source), name));
}

void Training::watch(ModelId model) { models_.all().at(model).watched = true; }

void Training::models_changed() {
  framework_->look_at_models();
  models_.follow_all();
  for (auto& [id, optimizer] : optimizers_) optimizer.names.clear();
}

void Training::model_gone(ModelId model) {
  auto& gone = models_.all().at(model);
  models_.follow(gone);
  for (const auto& named : gone.tensors) {
    if (models_.is_first_name(named)) keep_final_state(*named);
  }
  models_.remove(model);
}

void Training::part_gone(ModelId model, std::span<const Handle> tensors) {
  models_.follow(models_.all().at(model));
  for (const auto* tensor : tensors) {
    const auto named = models_.find(tensor);
    if (!named || named->model->id != model) continue;
    keep_final_state(*named);
    models_.release(*named);
  }
}

const Model* Training::owner(Handle tensor) const {
  const auto& named = models_.find(tensor);
  return named ? named->model : nullptr;
}

OptimizerId Training::add_optimizer(std::shared_ptr<OptimizerSource> source) {
  std::erase_if(optimizers_, [](const auto& item) { return item.second.source->is_gone(); });
  optimizers_.emplace(next_optimizer_, Optimizer{std::move(source)});
  has_new_parameters_ = true;
  return next_optimizer_++;
}

void Training::optimizer_changed(OptimizerId optimizer) {
  optimizers_.at(optimizer).count.reset();
  has_new_parameters_ = true;
}

// One that the optimizer has held since last time keeps its name, also while its module has another in its place.
std::vector<Handle> Training::name_parameters(Optimizer& optimizer) {
  const auto before = std::exchange(optimizer.parameters, {});
  optimizer.parameters.reserve(before.size());
  optimizer.source->list_parameters(optimizer.parameters);
  optimizer.names.resize(optimizer.parameters.size());
  std::vector<Handle> unowned;
  std::set<const Model*> followed;
  for (std::size_t i = 0; i < optimizer.names.size(); ++i) {
    auto& named = optimizer.names[i];
    const auto* parameter = optimizer.parameters[i];
    if (i >= before.size() || before[i] != parameter) named.reset();
    // Pruning and parametrizing move a parameter to another name.
    if (named && named->model && followed.insert(named->model).second) models_.follow(*named->model);
    if (!named || !named->model) named = models_.find(parameter);
    if (!named) unowned.push_back(parameter);
  }
  return unowned;
}

void Training::adopt_parameters(Optimizer& optimizer) {
  if (name_parameters(optimizer).empty()) return;
  models_changed();
  const auto unowned = name_parameters(optimizer);
  if (unowned.empty()) return;
  framework_->find_models(unowned);
  name_parameters(optimizer);
}

void Training::find_optimized_models() {
  if (!std::exchange(has_new_parameters_, false)) return;
  for (auto& [id, optimizer] : optimizers_) {
    if (!optimizer.source->is_gone()) adopt_parameters(optimizer);
  }
}

bool Training::set_up() {
  if (!writer_->rewind()) return false;
  models_.remove_unwatched();
  for (auto& [id, optimizer] : optimizers_) optimizer.in_initial_state = false;
  borrowed_.clear();
  has_new_parameters_ = true;
  forward_in_step_ = false;
  return true;
}

void Training::begin() {
  models_changed();
  writer_->mark();
  framework_->record_generators(writer_->initial(), /*with_leads=*/true);
  record_state(writer_->initial(), all_models(), Moment::first);
  writer_->begin();
}

void Training::forward() {
  find_optimized_models();
  if (!writer_->begun()) {
    begin();
    for (auto& [id, optimizer] : optimizers_) record_initial_state(optimizer);
  }
  auto& step = writer_->current();
  framework_->record_generators(step, /*with_leads=*/!std::exchange(forward_in_step_, true));
  for (auto& [id, model] : models_.all()) {
    model.mode_taken = false;
    if (model.watched) record_mode(model);
  }
  step.text(Channel::setting, "autocast", framework_->autocast());
}

void Training::record_mode(Model& model) {
  if (std::exchange(model.mode_taken, true)) return;
  if (const auto mode = model.source->mode())
    writer_->current().text(Channel::setting, model.prefix + std::string(log::mode_name), *mode);
}

void Training::model_runs(ModelId model) {
  auto& running = models_.all().at(model);
  running.active = true;
  record_mode(running);
}

void Training::backward() {
  if (!forward_in_step_) forward();
  writer_->open_or_stop();
}

void Training::before_update(OptimizerId id, bool is_skipped) {
  auto& optimizer = optimizers_.at(id);
  backward();
  adopt_parameters(optimizer);
  for (const auto& named : optimizer.names) {
    if (!named) continue;
    named->model->active = true;
    record_mode(*named->model);
  }
  record_initial_state(optimizer);
  auto& step = writer_->current();
  // These are leads, since a resumed run may have the same values in its step 0.
  const bool has_late_values = optimizer.updates == 0 && (writer_->steps() > 0 || optimizer.starts_lazily);
  for (std::size_t i = 0; has_late_values && i < optimizer.names.size(); ++i) {
    if (!optimizer.names[i]) continue;
    Slot first_value(Channel::setting, std::string(log::first_value_lead) + optimizer.names[i]->value.name);
    record_tensor(step, first_value, optimizer.parameters[i], Role::lead);
  }
  optimizer.source->record_settings(step);
  coming_count_ = 1 + optimizer.source->count(optimizer.count).value_or(optimizer.updates);
  optimizer.count = *coming_count_ - (is_skipped ? 1 : 0);
  if (!writer_->begin_update(*coming_count_)) return;
  ++pass_;
  for (std::size_t i = 0; i < optimizer.names.size(); ++i) {
    if (optimizer.names[i]) record_gradient(*optimizer.names[i], optimizer.parameters[i]);
  }
}

void Training::after_update(OptimizerId id, std::span<const std::shared_ptr<OptimizerSource>> inner) {
  const auto count = std::exchange(coming_count_, std::nullopt);
  if (!count) return;
  auto& optimizer = optimizers_.at(id);
  ++optimizer.updates;
  optimizer.last_step = writer_->steps() + 1;
  std::vector<Optimizer> others;
  for (const auto& source : inner) others.push_back({source});
  std::vector all{&optimizer};
  for (auto& other : others) all.push_back(&other);
  commit({id, *count}, all);
}

void Training::gradients_by_hand(std::optional<std::span<const Handle>> parameters) {
  if (!writer_->begin_update(steps_without_optimizer_ + 1)) return;
  ++pass_;
  for (const auto* parameter : parameters.value_or(std::span<const Handle>())) {
    if (const auto& named = models_.find(parameter)) record_gradient(*named, parameter);
  }
  for (auto* model : parameters ? std::vector<Model*>() : all_models()) {
    models_.follow(*model);
    for (const auto& named : model->tensors) {
      if (named->value.channel == Channel::weight && models_.is_first_name(named))
        record_gradient(*named, named->tensor);
    }
  }
}

void Training::update_by_hand() {
  backward();
  writer_->begin_update(++steps_without_optimizer_);
  commit({next_optimizer_, steps_without_optimizer_}, {});
}

// Only the optimizer that stepped, so that a step's entries don't depend on how the run got there.
void Training::commit(Update update, std::span<Optimizer* const> optimizers) {
  auto& step = writer_->current();
  framework_->record_generators(step, /*with_leads=*/false);
  auto active = all_models();
  std::erase_if(active, [](Model* model) { return !std::exchange(model->active, false) && !model->watched; });
  if (!writer_->is_thinned()) {
    record_state(step, active, Moment::step);
    ++pass_;
    for (auto* optimizer : optimizers) {
      if (optimizer->source->can_be_read()) record_optimizer_state(step, *optimizer);
    }
  }
  forward_in_step_ = false;
  writer_->commit(update);
}

void Training::report() {
  framework_->record_generators(writer_->current(), /*with_leads=*/true);
  writer_->commit({0, ++steps_without_optimizer_});
}

void Training::end() {
  if (has_ended_) return;
  writer_->begin();
  auto& step = writer_->current();
  framework_->record_generators(step, /*with_leads=*/true);
  models_changed();
  record_state(step, all_models(), Moment::last);
  for (const auto& name : borrowed_)
    step.text(Channel::setting, std::string(log::borrowed_lead) + name, "", Role::lead);
  // Of two that have a state for one parameter, the later one's counts.
  std::vector<Optimizer*> used;
  for (auto& [id, optimizer] : optimizers_) {
    if (optimizer.updates > 0 && !optimizer.source->is_gone()) used.push_back(&optimizer);
  }
  std::ranges::sort(used, std::greater(), &Optimizer::last_step);
  ++pass_;
  for (auto* optimizer : used) record_optimizer_state(step, *optimizer);
  // By the time the stream ends, CUDA may have shut down.
  writer_->settle();
  has_ended_ = true;
  optimizers_.clear();
  for (const auto* model : all_models()) models_.remove(model->id);
}

}  // namespace repro::record
