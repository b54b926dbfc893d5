#include "record/kept_state.hpp"

#include <unordered_set>

namespace repro::record {

/// Reads one model: into a step, or for the end.
class KeptState::Reader final : public ExtraSink {
 public:
  Reader(KeptState& state, Step& step, std::string_view prefix, Role role, bool reads_all)
      : state_(&state), step_(&step), prefix_(prefix), role_(role), reads_all_(reads_all) {}

  void read(Other& model) {
    const Step::Marked marked(*step_, log::mark::apart | log::mark::other_model);
    const Step::Marked briefly(*step_, std::exchange(model.is_snapshot, false) ? log::mark::transient : 0);
    const auto& members = model.source->members;
    if (model.source->look() || model.is_tied.size() != members.size()) {
      std::unordered_set<Handle> seen;
      model.is_tied.clear();
      for (const auto& member : members) model.is_tied.push_back(!seen.insert(member.tensor).second);
    }
    bool has_own = false;
    for (std::size_t i = 0; i < members.size(); ++i) {
      const auto& [name, tensor, is_buffer, is_transient] = members[i];
      const auto channel = is_buffer ? Channel::buffer : Channel::weight;
      if (state_->models_->is_trained(tensor)) {
        if (state_->glances_.erase(prefix_ + name) > 0) step_->leave(channel, prefix_ + name);
      } else if (!model.is_tied[i]) {
        has_own = true;
        take(channel, name, tensor, is_transient);
      }
    }
    if (has_own) model.source->read_extras(*this);
  }

  void read_extras(const Model& model) {
    const Step::Marked marked(*step_, log::mark::apart);
    model.source->read_extras(*this);
  }

  std::vector<Measured>* finals = nullptr;

 private:
  void attribute(std::string_view name, Handle tensor) override {
    if (!state_->models_->find(tensor)) take(Channel::buffer, name, tensor, /*is_transient=*/true);
  }

  void extra_state(std::string_view name, std::span<const std::byte> value) override {
    const std::array shape{std::ssize(value)};
    const auto whole = prefix_ + std::string(name);
    if (!step_->takes(Channel::buffer, whole)) return;
    auto measured = step_->measure(Channel::buffer, whole, host_tensor({&digest::uint8, shape, value.data()}), role_);
    // Its bytes are text, which has no distance and may be anything.
    measured.shape = {};
    measured.summary.value.reset();
    finals ? finals->push_back(std::move(measured)) : step_->add(measured);
  }

  void take(Channel channel, std::string_view name, Handle tensor, bool is_transient) {
    auto& framework = *state_->framework_;
    const auto whole = prefix_ + std::string(name);
    if (framework.is_borrowed(tensor, reads_all_)) return pass_over(whole);
    const auto memory = framework.memory(tensor);
    const auto probed = probe_if_readable(memory);
    if (!probed) return pass_over(whole);
    const Glance now{framework.version(tensor), *probed};
    const auto [last, is_new] = state_->glances_.try_emplace(whole, now);
    if (std::exchange(last->second, now) == now && !is_new && !memory.empty() && !reads_all_) return;
    if (!framework.can_read(tensor)) return pass_over(whole);
    state_->unread_.erase(whole);
    if (!state_->has_recorded_ && !is_transient && !reads_all_ && step_->takes(channel, whole))
      framework.note_rounding(*step_, whole, tensor);
    const Step::Marked marked(*step_, is_transient ? log::mark::transient : 0);
    if (!finals) {
      framework.record(*step_, channel, whole, tensor, role_);
    } else if (auto measured = framework.measure(*step_, channel, whole, tensor, role_)) {
      finals->push_back(std::move(*measured));
    }
  }

  void pass_over(const std::string& name) {
    state_->glances_.erase(name);
    if (reads_all_) state_->unread_.insert(name);
  }

  KeptState* state_;
  Step* step_;
  std::string prefix_;
  Role role_;
  bool reads_all_;
};

ModelId KeptState::add(std::unique_ptr<ModelSource> source, std::string_view name, bool is_quiet) {
  const auto prefix = std::string(name) + "/";
  finals_.erase(prefix);
  others_.emplace(next_id_,
                  Other{prefix, std::move(source), is_quiet ? Role::frozen_quiet : Role::frozen, has_recorded_});
  return next_id_++;
}

void KeptState::gone(ModelId model, Step& step) {
  auto& other = others_.at(model);
  Reader reader(*this, step, other.prefix, other.role, /*reads_all=*/true);
  reader.finals = &finals_[other.prefix];
  reader.read(other);
  others_.erase(model);
}

void KeptState::forget(ModelId model, Step& step) {
  step.text(Channel::setting, std::string(log::shared_lead) + others_.at(model).prefix, "", Role::lead);
  others_.erase(model);
}

void KeptState::record(Step& step, bool is_last) {
  for (auto& [id, other] : others_) Reader(*this, step, other.prefix, other.role, is_last).read(other);
  has_recorded_ = true;
  if (!is_last) return;
  for (const auto& [prefix, tensors] : std::exchange(finals_, {})) {
    for (const auto& tensor : tensors) step.add(tensor);
  }
}

void KeptState::record_extras(Step& step, const Model& model, bool is_last) {
  Reader(*this, step, model.prefix, Role::frozen, is_last).read_extras(model);
}

void KeptState::keep_final_extras(Step& step, const Model& model) {
  Reader reader(*this, step, model.prefix, Role::frozen, /*reads_all=*/true);
  reader.finals = &finals_[model.prefix];
  reader.read_extras(model);
}

void KeptState::clear_others() {
  others_.clear();
  std::erase_if(finals_, [](const auto& item) {
    return !item.second.empty() && item.second.front().marks & log::mark::other_model;
  });
  glances_.clear();
}

}  // namespace repro::record
