#include "compare/streams.hpp"

#include <algorithm>

#include "compare/measure.hpp"

namespace repro::compare {
namespace {

using Moment = Difference::Moment;
using log::Channel;

constexpr std::int64_t steps_between_progress = 256;

bool is_tensor(const Mismatch& mismatch) {
  const auto channel = mismatch.either().key->channel;
  return channel != Channel::rng && channel != Channel::setting && channel != Channel::config;
}

class Walk {
 public:
  Walk(const Timeline& a, const Timeline& b, const Alignment& alignment, IgnoreList& ignore, Omissions& omissions)
      : a_(&a),
        b_(&b),
        offset_(alignment.offset),
        filtered_(!ignore.empty()),
        comparer_(a, b, offset_, ignore, omissions) {
    result_.pair = {
        a.name(), b.name(),    std::max<std::int64_t>(a.last_step(), 0), std::max<std::int64_t>(b.last_step(), 0),
        offset_,  alignment.by};
  }

  StreamDiff run(const log::Progress& progress) {
    const auto start = comparer_.start();
    const auto last = std::min(a_->last_step(), b_->last_step() + offset_);
    if (a_->last_step() < 0 || b_->last_step() < 0 || last < start) return result_;
    const bool ends_meet =
        a_->last_step() == b_->last_step() + offset_ && a_->last().has_end_record() && b_->last().has_end_record();

    if (offset_ == 0) {
      visit(0);
    } else {
      restored_ = comparer_.restored_state();
    }
    for (auto step = start + 1; step <= last + (ends_meet ? 1 : 0) && !result_.first_tensor; ++step) {
      if (progress && step % steps_between_progress == 0) {
        progress("comparing", static_cast<double>(step - start) / static_cast<double>(last + 1 - start));
      }
      visit(step);
    }
    // With no step to clear it, a difference in the restored state stands.
    if (restored_ && last == start && !restored_->mismatches.empty()) take(*restored_, start + 1, Moment::restored);
    if (result_.first && result_.first->moment != Moment::end && result_.first->step <= last) {
      result_.drift = drift(*a_, *b_, offset_, result_.first->step, last);
    }
    return result_;
  }

 private:
  void visit(std::int64_t step) {
    const bool is_end = step > a_->last_step();
    const auto row_a = a_->commit(step);
    const auto row_b = b_->commit(step - offset_);
    std::optional<RecordDiff> diff;
    if (filtered_ || row_a.summary != row_b.summary || ((row_a.flags | row_b.flags) & log::has_unhashed))
      diff = comparer_.step(step);

    if (!result_.first) {
      const auto compared = diff ? diff->compared() : row_a.compared;
      result_.values += compared;
      result_.channels |= diff ? diff->channels() : row_a.channels;
      result_.pair.steps_compared += step > 0 && !is_end && compared > 0 ? 1 : 0;
      result_.pair.end_compared = is_end;
    }
    const bool differs = diff && !diff->mismatches.empty();
    if (restored_ && step == comparer_.start() + 1 && !is_end && !restored_->mismatches.empty()) {
      if (differs) {
        take(*restored_, step, Moment::restored);
        result_.first_step = tallies(*diff);
      } else {
        result_.harmless_restore = place(*restored_, restored_->mismatches.front(), step, Moment::restored);
      }
    }
    if (differs) take(*diff, step, is_end ? Moment::end : Moment::step);
  }

  void take(const RecordDiff& diff, std::int64_t step, Moment moment) {
    if (!result_.first) {
      result_.first = place(diff, diff.mismatches.front(), step, moment);
      result_.pair.first_differing_step = result_.first->step;
      if (moment != Moment::restored) result_.first_step = tallies(diff);
      if (step > 0)
        result_.state_before =
            tallies(restored_ && step == comparer_.start() + 1 ? *restored_ : comparer_.step(step - 1));
      std::erase_if(result_.state_before, [](const Tally& tally) {
        return !log::is_state(log::find_channel(tally.channel).value_or(Channel::rng));
      });
    }
    const auto tensor = std::ranges::find_if(diff.mismatches, is_tensor);
    if (!result_.first_tensor && tensor != diff.mismatches.end())
      result_.first_tensor = place(diff, *tensor, step, moment);
  }

  [[nodiscard]] Difference place(const RecordDiff& diff, const Mismatch& mismatch, std::int64_t step,
                                 Moment moment) const {
    auto difference = measure(diff, mismatch);
    difference.stream = a_->name();
    difference.stream_b = b_->name();
    difference.moment = moment;
    difference.step = moment == Moment::end ? step - 1 : step;
    difference.step_b = difference.step - offset_;
    if (moment == Moment::end || step > a_->last_step()) return difference;
    const auto record = a_->record(step);
    difference.optimizer = record.commit.optimizer;
    difference.optimizer_step = record.commit.optimizer_step;
    if (const auto* label = record.lead(Channel::setting, "label")) difference.label = label->key->text;
    return difference;
  }

  const Timeline* a_;
  const Timeline* b_;
  std::int64_t offset_;
  bool filtered_;
  RecordComparer comparer_;
  std::optional<RecordDiff> restored_;
  StreamDiff result_;
};

}  // namespace

StreamDiff diff_streams(const Timeline& a, const Timeline& b, const Alignment& alignment, IgnoreList& ignore,
                        Omissions& omissions, const log::Progress& progress) {
  return Walk(a, b, alignment, ignore, omissions).run(progress);
}

}  // namespace repro::compare
