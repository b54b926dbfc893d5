// The part of the state machine that reads tensors: weights, buffers, gradients and what optimizers keep.
#include <algorithm>

#include "record/training.hpp"
#include "repro/error.hpp"

namespace repro::record {

void Training::record_tensor(Step& step, Slot& slot, Handle tensor, Role role) {
  if (!step.takes(slot)) return;
  if (const auto values = framework_->contiguous(tensor)) {
    step.tensor(slot, *values, role);
    return;
  }
  Tensor described;
  try {
    described = framework_->describe(tensor);
  } catch (const Error& error) {
    step.unhashed(slot.channel, slot.name, error.what());
    return;
  }
  step.tensor(slot.channel, slot.name, described, role);
}

std::optional<Role> Training::role_of(NamedTensor& named, Moment moment) {
  if (named.value.channel == Channel::buffer) return Role::compared;
  if (framework_->requires_gradient(named.tensor) || framework_->gradient(named.tensor)) {
    named.hashed_at.reset();
    return Role::compared;
  }
  const auto version = framework_->version(named.tensor);
  const bool may_have_changed = std::exchange(named.hashed_at, version) != version || !version;
  if (!may_have_changed && moment == Moment::step && !writer_->setup().options.full_detail) return std::nullopt;
  return moment == Moment::last ? Role::frozen_final : Role::frozen;
}

void Training::record_state(Step& step, std::span<Model* const> models, Moment moment) {
  for (auto* model : models) models_.follow(*model);
  for (const auto channel : {Channel::weight, Channel::buffer}) {
    for (const auto* model : models) {
      for (const auto& named : model->tensors) {
        if (named->value.channel != channel || !models_.is_first_name(named)) continue;
        if (framework_->is_borrowed(named->tensor, moment == Moment::last)) {
          step.text(Channel::setting, std::string(log::borrowed_lead) + named->value.name, "", Role::lead);
        } else if (const auto role = role_of(*named, moment)) {
          record_tensor(step, named->value, named->tensor, *role);
        }
      }
    }
  }
}

void Training::keep_final_state(NamedTensor& named) {
  if (!writer_->recording() || !writer_->begun()) return;
  if (framework_->is_borrowed(named.tensor, /*is_last=*/true)) {
    borrowed_.insert(named.value.name);
    return;
  }
  try {
    writer_->keep_for_end(named.value.channel, named.value.name, framework_->describe(named.tensor),
                          role_of(named, Moment::last).value_or(Role::compared));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the steps have said that it cannot be read
  }
}

void Training::record_gradient(NamedTensor& named, Handle parameter) {
  if (std::exchange(named.last_pass, pass_) == pass_) return;
  if (const auto* gradient = framework_->gradient(parameter))
    record_tensor(writer_->current(), named.gradient, gradient, Role::compared);
}

// Some optimizers can be read only inside their own calls. Until the first, their state is as it was at the start.
void Training::record_initial_state(Optimizer& optimizer) {
  if (writer_->steps() > 0 || !optimizer.source->can_be_read() || std::exchange(optimizer.in_initial_state, true))
    return;
  ++pass_;
  record_optimizer_state(writer_->initial(), optimizer);
  optimizer.starts_lazily =
      std::ranges::any_of(optimizer.parameters, [&](Handle it) { return framework_->is_lazy(it); });
}

void Training::record_optimizer_state(Step& step, Optimizer& optimizer) {
  struct Sink final : StateSink {
    Sink(Training& its_training, Step& its_step) : training(&its_training), target(&its_step) {}

    Step& step() override {
      named->last_pass = training->pass_;
      return *target;
    }
    [[nodiscard]] const std::string& parameter() const override { return named->value.name; }

    // The keys come in the same order at every step, so each is at the place where it was.
    void tensor(std::string_view key, Handle tensor) override {
      auto& slots = named->optimizer_state;
      const auto is_new = [&] { return std::string_view(slots[next].name).substr(parameter().size() + 1) != key; };
      if (next == slots.size() || is_new()) {
        slots.erase(slots.begin() + static_cast<std::ptrdiff_t>(next), slots.end());
        slots.emplace_back(Channel::optimizer, parameter() + "." + std::string(key));
      }
      training->record_tensor(step(), slots[next++], tensor, key == "step" ? Role::count : Role::compared);
    }

    Training* training;
    Step* target;
    NamedTensor* named = nullptr;
    std::size_t next = 0;
  };

  name_parameters(optimizer);
  Sink sink(*this, step);
  for (std::size_t i = 0; i < optimizer.names.size(); ++i) {
    sink.named = optimizer.names[i].get();
    sink.next = 0;
    if (sink.named && sink.named->last_pass != pass_) optimizer.source->read_state(optimizer.parameters[i], sink);
  }
}

}  // namespace repro::record
