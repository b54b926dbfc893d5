#include "compare/source/same_steps.hpp"

#include <algorithm>

namespace repro::compare {
namespace {

using log::Channel;

class FewerSteps : public log::Segment {
 public:
  /// `kept` are the source's numbers for step 0 and each later one.
  FewerSteps(log::SegmentPtr source, std::vector<std::int64_t> kept)
      : source_(std::move(source)), kept_(std::move(kept)) {
    copy_facts(*source_);
    for (const auto& key : source_->keys()) own_keys_[&key] = &add_key(key);
    last_step_ = std::ssize(kept_) - 1;
    for (auto& change : changes_) change.step = std::ranges::lower_bound(kept_, change.step) - kept_.begin();
    kept_.push_back(source_->last_step() + 1);
  }

  [[nodiscard]] log::Record record(std::int64_t step) const override {
    if (step < 0) return source_->record(step);
    const auto own = kept_[step];
    auto record = source_->record(own);
    std::vector<log::Entry> before;
    for (auto earlier = step == 0 ? own : kept_[step - 1] + 1; earlier < own; ++earlier) {
      std::ranges::copy_if(source_->record(earlier).entries, std::back_inserter(before),
                           [](const log::Entry& it) { return !log::is_bulky(it.key->channel); });
    }
    for (auto& sketch : record.sketches) sketch.entry += sketch.entry < log::unsharded ? before.size() : 0;
    record.entries.insert(record.entries.begin(), before.begin(), before.end());
    if (step == 0 && own > 0) make_start(record);
    for (auto& entry : record.entries) entry.key = own_keys_.at(entry.key);
    record.commit.step = std::min(step, last_step_);
    sum_up_entries(record);
    return record;
  }

 private:
  /// The state after that step, and the generators as they go into the next.
  void make_start(log::Record& record) const {
    record.commit.kind = log::RecordKind::start;
    record.sketches.clear();
    std::erase_if(record.entries, [](const log::Entry& it) { return !log::is_state(it.key->channel); });
    for (const auto& entry : source_->record(0).entries) {
      if (entry.key->frozen) record.entries.push_back(entry);
    }
    for (const auto& entry : source_->record(kept_[1]).entries) {
      if (entry.key->is_own(Channel::rng) && entry.repeat == 0) record.entries.push_back(entry);
    }
  }

  log::SegmentPtr source_;
  std::vector<std::int64_t> kept_;  // and last, the end
  std::unordered_map<const log::StoredKey*, const log::StoredKey*> own_keys_;
};

template <typename IsKept>
log::SegmentPtr with_steps(log::SegmentPtr source, IsKept is_kept) {
  std::vector<std::int64_t> kept;
  for (std::int64_t step = 0; step <= source->last_step(); ++step) {
    if (is_kept(step)) kept.push_back(step);
  }
  if (std::ssize(kept) == source->last_step() + 1) return source;
  return std::make_shared<FewerSteps>(std::move(source), std::move(kept));
}

}  // namespace

log::SegmentPtr without_steps_by_hand(log::SegmentPtr source) {
  const auto& segment = *source;
  return with_steps(std::move(source),
                    [&](std::int64_t step) { return !(segment.commit(step).flags & log::is_by_hand); });
}

log::SegmentPtr without_empty_first_step(log::SegmentPtr source) {
  constexpr auto of_a_pass = 1U << static_cast<unsigned>(Channel::batch) | 1U << static_cast<unsigned>(Channel::loss);
  if (source->last_step() < 2 || (source->commit(1).channels & of_a_pass) != 0 ||
      source->commit(1).weights != source->commit(0).weights)
    return source;
  return with_steps(std::move(source), [](std::int64_t step) { return step > 0; });
}

}  // namespace repro::compare
