#include "compare/diff/first_difference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "compare/diff/measure.hpp"
#include "compare/diff/origin.hpp"

namespace repro::compare {
namespace {

using Moment = Difference::Moment;
using log::Channel;

bool is_tensor(const Mismatch& mismatch) {
  const auto channel = mismatch.either().key->channel;
  return channel != Channel::rng && channel != Channel::setting && channel != Channel::config;
}

/// A twister that has just been seeded stands at its last word, or past it.
bool was_drawn_from(const log::Record& record, const log::Entry& generator) {
  return generator.key->dtype == log::twister_name &&
         detail(record, generator, log::Kind::position) < log::twister_words - 1;
}

std::unordered_set<std::uint64_t> places_in(const log::Record& record) {
  std::unordered_set<std::uint64_t> places;
  for (const auto& entry : record.entries) {
    if (!entry.key->lead) places.insert(entry.key->place);
  }
  return places;
}

class Walk {
 public:
  Walk(const Timeline& a, const Timeline& b, const Alignment& alignment, Context& context)
      : sides_{a, b, alignment.offset},
        context_(&context),
        a_(&a),
        b_(&b),
        offset_(alignment.offset),
        filtered_(!context.ignore.empty()),
        comparer_(a, b, offset_, context.ignore, context.omissions) {
    result_.sides = sides_;
    result_.pair = {a.name(),
                    b.name(),
                    a.name(),
                    b.name(),
                    std::max<std::int64_t>(a.last_step(), 0),
                    std::max<std::int64_t>(b.last_step(), 0),
                    offset_,
                    alignment.by};
  }

  StreamDiff run(std::int64_t from, const log::Progress& progress) {
    const auto start = sides_.start();
    const auto last = sides_.last();
    if (a_->last_step() < 0 || b_->last_step() < 0 || last < start) return result_;
    if (offset_ != 0) {
      restored_ = comparer_.restored_state();
      suspects_ = restored_->mismatches;
      result_.values += restored_->compared();
      result_.channels |= restored_->channels();
    } else if (from == 0) {
      visit(0);
    }
    const auto last_record = sides_.last_record();
    for (auto step = std::max(start + 1, from); step <= last_record && !result_.first_tensor; ++step) {
      if (progress && step % steps_between_progress == 0) {
        progress("comparing", static_cast<double>(step - start) / static_cast<double>(last + 1 - start));
      }
      visit(step);
    }
    settle_restore();
    if (result_.first && result_.first->moment != Moment::end && result_.first->step <= last) {
      result_.drift = drift(*a_, *b_, offset_, result_.first->step, last);
      find_leads(offset_ == 0 ? 0 : start + 1, result_.first->step);
    }
    find_origin(result_, sides_, *context_);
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
    const bool thinned = (row_a.flags | row_b.flags) & log::is_thinned;
    if (differs) {
      blame_restore(*diff, step);
    } else if (!thinned) {
      clear_restore(step);
    }
    if (!differs && !thinned) last_equal_state_ = step;
    if (differs) take(*diff, step, is_end ? Moment::end : Moment::step);
  }

  /// Weights may be clipped or averaged between an update and its checkpoint, so an entry that was restored with
  /// another value is cleared by the next record that holds it and agrees. Anything else is cleared by any such record.
  void clear_restore(std::int64_t step) {
    if (suspects_.empty()) return;
    restore_was_used_ = true;
    const auto in_a = places_in(a_->record(step));
    const auto in_b = places_in(b_->record(step - offset_));
    std::erase_if(suspects_, [&](const Mismatch& it) {
      const auto& key = *it.either().key;
      return !it.a || !it.b || !log::is_state(key.channel) || (in_a.contains(key.place) && in_b.contains(key.place));
    });
  }

  /// Once a step has agreed, a later one is laid to the restore only where a suspect itself differs, from equal inputs.
  void blame_restore(const RecordDiff& diff, std::int64_t step) {
    const auto is_suspect = [&](const Mismatch& mismatch) {
      return std::ranges::any_of(
          suspects_, [&](const Mismatch& it) { return it.either().key->place == mismatch.either().key->place; });
    };
    if (!restore_was_used_ || (log::is_result(diff.mismatches.front().either().key->channel) &&
                               std::ranges::any_of(diff.mismatches, is_suspect))) {
      if (take_suspects() && step == sides_.start() + 1) result_.first_step = tallies(diff);
    }
    suspects_.clear();
  }

  bool take_suspects() {
    if (!restored_ || suspects_.empty()) return false;
    take({restored_->a, restored_->b, suspects_, restored_->equal}, sides_.start() + 1, Moment::restored);
    return true;
  }

  void settle_restore() {
    // With no step to clear it, a difference in the restored state stands.
    if (!restore_was_used_) take_suspects();
    if (!restored_ || restored_->mismatches.empty() || !restore_was_used_) return;
    if (result_.first && result_.first->moment == Moment::restored) return;
    const auto& mismatch = (suspects_.empty() ? restored_->mismatches : suspects_).front();
    const auto lead = sides_.place(*restored_, mismatch, sides_.start() + 1, Moment::restored);
    if (suspects_.empty()) {
      result_.harmless_restore = lead;
    } else {
      result_.unsettled_restore = {"restored-unchecked",
                                   fmt::format("the resumed run starts with another {} {}, and no later step that was "
                                               "compared holds it; --ignore leaves it out",
                                               lead.channel, lead.name)};
    }
  }

  /// Looks at the first step in common, and at the onset.
  void find_leads(std::int64_t first, std::int64_t onset) {
    for (const auto step : {first, onset}) {
      const RecordDiff records{a_->record(step), b_->record(step - offset_)};
      for (const auto& entry : records.a.entries) {
        const auto& key = *entry.key;
        if (!key.lead || key.channel != Channel::rng || key.kind != log::Kind::digest || entry.repeat > 0) continue;
        const auto* other = records.b.lead(Channel::rng, key.name);
        if (!other || other->value == entry.value ||
            !(a_->draws_from(key.name) || b_->draws_from(key.name) ||
              (step == first && (was_drawn_from(records.a, entry) || was_drawn_from(records.b, *other)))))
          continue;
        if (std::ranges::count(result_.leads, key.name, &Difference::name) > 0) continue;
        result_.leads.push_back(sides_.place(records, {entry, *other}, step, Moment::step));
      }
    }
  }

  void take(const RecordDiff& diff, std::int64_t step, Moment moment) {
    if (!result_.first) {
      result_.first = sides_.place(diff, diff.mismatches.front(), step, moment);
      result_.pair.first_differing_step = result_.first->step;
      result_.onset = diff;
      if (moment != Moment::restored && step > sides_.start() + 1 && sides_.is_thinned(step - 1)) {
        result_.first->parted_after = last_equal_state_.value_or(sides_.start());
      }
      if (moment != Moment::restored) result_.first_step = tallies(diff);
      if (step > 0)
        result_.state_before = tallies(restored_ && step == sides_.start() + 1 ? *restored_ : comparer_.step(step - 1));
      std::erase_if(result_.state_before, [](const Tally& tally) {
        return !log::is_state(log::find_channel(tally.channel).value_or(Channel::rng));
      });
    }
    const auto tensor = std::ranges::find_if(diff.mismatches, is_tensor);
    if (!result_.first_tensor && tensor != diff.mismatches.end())
      result_.first_tensor = sides_.place(diff, *tensor, step, moment);
  }

  Sides sides_;
  Context* context_;
  const Timeline* a_;
  const Timeline* b_;
  std::int64_t offset_;
  bool filtered_;
  RecordComparer comparer_;
  std::optional<RecordDiff> restored_;
  std::vector<Mismatch> suspects_;  // those of `restored_` that no step has cleared
  bool restore_was_used_ = false;   // by a step that has its state recorded, and agrees
  std::optional<std::int64_t> last_equal_state_;
  StreamDiff result_;
};

}  // namespace

StreamDiff diff_streams(const Timeline& a, const Timeline& b, const Alignment& alignment, Context& context,
                        std::int64_t from) {
  return Walk(a, b, alignment, context).run(from, context.progress);
}

}  // namespace repro::compare
