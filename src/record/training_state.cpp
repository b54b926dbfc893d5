// The part of the state machine that reads tensors: weights, buffers, gradients and what optimizers keep.
#include <algorithm>

#include "record/training.hpp"

namespace repro::record {
namespace {

template <typename Value>
void prefetch(std::span<Value> values) {
  const auto bytes = std::as_bytes(values);
  for (std::size_t at = 0; at < bytes.size(); at += 64) __builtin_prefetch(&bytes[at]);
}

}  // namespace

std::span<const std::byte> Training::record_tensor(Step& step, Slot& slot, Handle tensor, Role role) {
  if (!step.takes(slot.channel, slot.name)) return {};
  if (&step == &writer_->initial() && log::is_state(slot.channel)) framework_->note_rounding(step, slot.name, tensor);
  // A gradient is a new tensor at each step, though often at the same address.
  const bool is_known = std::exchange(slot.last_dense, nullptr) == tensor && slot.channel != Channel::gradient;
  if (const auto values = slot.was_on_device ? std::nullopt : framework_->contiguous(tensor, is_known)) {
    slot.last_dense = tensor;
    step.tensor(slot, *values, role);
    return {static_cast<const std::byte*>(values->data), values->size()};
  }
  const auto on_device = framework_->on_device(tensor, is_known);
  slot.was_on_device = on_device.has_value();
  slot.last_dense = on_device ? tensor : nullptr;
  if (on_device && step.tensor(slot, *on_device, role)) return {};
  const Step::Marked marked(step, slot.marks);
  framework_->record(step, slot.channel, slot.name, tensor, role);
  return {};
}

std::span<const std::byte> Training::memory_of(const NamedTensor& named) {
  return named.value.was_on_device ? std::span<const std::byte>() : framework_->memory(named.tensor);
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
        if (named->value.channel != channel) continue;
        if (!models_.is_first_name(named)) {
          if (moment == Moment::first) note_tie(step, *named);
          continue;
        }
        record_value(step, *named, moment);
      }
    }
  }
}

void Training::record_value(Step& step, NamedTensor& named, Moment moment) {
  if (framework_->is_borrowed(named.tensor, moment == Moment::last)) return note_unread(step, named.value.name);
  const auto role = role_of(named, moment);
  if (!role) return;
  const bool is_weight = named.value.channel == Channel::weight;
  named.is_in_use =
      moment == Moment::step && is_weight && (named.last_pass == pass_ || framework_->gradient(named.tensor));
  if (!named.is_in_use && !framework_->can_read(named.tensor)) {
    named.hashed_at.reset();
    return note_unread(step, named.value.name);
  }
  const auto memory = record_tensor(step, named.value, named.tensor, *role);
  if (writer_->setup().sees_whole_run) named.probed = probe(memory.empty() ? memory_of(named) : memory);
}

void Training::note_unread(Step& step, const std::string& name) {
  step.text(Channel::setting, std::string(log::borrowed_lead) + name, "", Role::lead);
}

void Training::note_tie(Step& step, const NamedTensor& named) {
  if (const auto& first = models_.find(named.tensor); first && first->model == named.model)
    step.text(Channel::setting, std::string(log::tied_lead) + named.value.name, first->value.name, Role::lead);
}

void Training::keep_final_state(NamedTensor& named) {
  if (!writer_->recording() || !writer_->begun()) return;
  if (framework_->is_borrowed(named.tensor, /*is_last=*/true) || !framework_->can_read(named.tensor)) {
    borrowed_.insert(named.value.name);
    return;
  }
  auto& step = writer_->current();
  const Step::Marked marked(step, named.value.marks);
  const auto role = role_of(named, Moment::last).value_or(Role::compared);
  // The steps have said it where it cannot be read.
  if (auto measured = framework_->measure(step, named.value.channel, named.value.name, named.tensor, role))
    writer_->keep_for_end(std::move(*measured));
}

void Training::record_gradient(NamedTensor& named, Handle gradient) {
  if (std::exchange(named.last_pass, pass_) != pass_ && gradient)
    record_tensor(writer_->current(), named.gradient, gradient, Role::compared);
}

void Training::record_kept_state() {
  if (!writer_->setup().sees_whole_run || std::exchange(has_kept_state_in_step_, true)) return;
  auto& step = writer_->current();
  for (auto& [id, model] : models_.all()) {
    models_.follow(model);
    // Under --every, the weights were last hashed some updates ago.
    if (writer_->setup().options.every <= 1) record_moved_weights(model);
    kept_.record_extras(step, model, /*is_last=*/false);
  }
  kept_.record(step, /*is_last=*/false);
}

// No probe of a device is back in time. So the weight is hashed, and recorded later if it turns out to have changed.
bool Training::hash_again(NamedTensor& named) {
  if (!writer_->current().takes(Channel::weight, named.value.name)) return true;
  const bool is_known = named.value.last_dense == named.tensor;
  const auto values = framework_->on_device(named.tensor, is_known);
  if (!values || framework_->is_borrowed(named.tensor, false)) return false;
  if (!(named.model->active && named.is_in_use) && !is_readable(*values)) return true;
  if (named.hashed_at) named.hashed_at = framework_->version(named.tensor);
  if (!named.moved) named.moved = std::make_unique<Slot>(Channel::weight, named.value.name);
  named.moved->marks = log::mark::apart;
  auto& step = writer_->current();
  if (!step.tensor(*named.moved, *values, Role::frozen))
    framework_->record(step, Channel::weight, named.value.name, named.tensor, Role::frozen);
  return true;
}

// A target network follows its update, and so do clipping and copies of master weights.
void Training::record_moved_weights(Model& model) {
  auto& step = writer_->current();
  const Step::Marked marked(step, log::mark::apart);
  for (const auto& named : model.tensors) {
    if (named->value.channel != Channel::weight || !named->probed || !named->is_owner) continue;
    const auto memory = memory_of(*named);
    if (memory.empty() && hash_again(*named)) continue;
    const auto now = model.active && named->is_in_use ? probe(memory) : probe_if_readable(memory);
    if (!now) continue;
    const auto version = named->hashed_at ? framework_->version(named->tensor) : std::nullopt;
    const bool has_moved = std::exchange(named->probed, now) != now;
    if ((!has_moved && version == named->hashed_at) || framework_->is_borrowed(named->tensor, false)) continue;
    if (!framework_->can_read(named->tensor)) continue;
    named->hashed_at = version;
    framework_->record(step, Channel::weight, named->value.name, named->tensor, Role::frozen);
  }
}

// A forward changes buffers too, so these are leads: a resumed run has them in its step 0.
void Training::note_moved_buffers() {
  if (!writer_->setup().sees_whole_run || writer_->setup().options.every > 1) return;
  for (auto& [id, model] : models_.all()) {
    const auto is_buffer = [](const auto& named) { return named->value.channel == Channel::buffer; };
    if (std::ranges::none_of(model.tensors, is_buffer)) continue;
    models_.follow(model);
    for (const auto& named : model.tensors) {
      if (!is_buffer(named) || !named->probed || !named->is_owner) continue;
      const auto now = probe_if_readable(memory_of(*named));
      const bool may_have_moved = named->value.was_on_device || (now && std::exchange(named->probed, now) != now);
      if (!may_have_moved || !framework_->can_read(named->tensor)) continue;
      framework_->record(writer_->current(), Channel::setting, std::string(log::moved_lead) + named->value.name,
                         named->tensor, Role::lead);
    }
  }
}

// Some optimizers can be read only inside their own calls. Until the first, their state is as it was at the start.
void Training::record_initial_state(Optimizer& optimizer) {
  if (writer_->steps() > 0 || !optimizer.source->can_be_read() || std::exchange(optimizer.in_initial_state, true))
    return;
  ++pass_;
  record_optimizer_state(writer_->initial(), optimizer, Moment::first);
  optimizer.starts_lazily =
      std::ranges::any_of(optimizer.parameters, [&](Handle it) { return framework_->is_lazy(it); });
}

void Training::record_optimizer_state(Step& step, Optimizer& optimizer, Moment moment) {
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
      if (next == slots.size() || slots[next].key != key) {
        slots.erase(slots.begin() + static_cast<std::ptrdiff_t>(next), slots.end());
        slots.push_back({std::string(key), {Channel::optimizer, parameter() + "." + std::string(key)}});
      }
      auto& slot = slots[next++].slot;
      if (!is_in_use && !training->framework_->can_read(tensor)) return note_unread(step(), slot.name);
      training->record_tensor(step(), slot, tensor, key == "step" ? Role::count : Role::compared);
    }

    Training* training;
    Step* target;
    NamedTensor* named = nullptr;
    std::size_t next = 0;
    bool is_in_use = false;
  };

  name_parameters(optimizer);
  Sink sink(*this, step);
  sink.is_in_use = moment == Moment::step;
  for (std::size_t i = 0; i < optimizer.names.size(); ++i) {
    if (i + 1 < optimizer.names.size() && optimizer.names[i + 1])
      prefetch(std::span(optimizer.names[i + 1]->optimizer_state));
    sink.named = optimizer.names[i].get();
    sink.next = 0;
    if (sink.named && sink.named->last_pass != pass_) optimizer.source->read_state(optimizer.parameters[i], sink);
  }
}

}  // namespace repro::record
