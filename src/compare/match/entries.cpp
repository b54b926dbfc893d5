#include "compare/match/entries.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "compare/match/forwards.hpp"
#include "digest/digest.hpp"
#include "digest/mix.hpp"
#include "log/redaction.hpp"

namespace repro::compare {
namespace {

using log::Channel;
using log::Entry;

/// A renamed view has made it a lead.
bool has_hidden_mode(const log::Record& record) {
  return std::ranges::any_of(
      record.entries, [](const Entry& it) { return it.key->lead && log::is_mode(it.key->channel, it.key->name); });
}

std::unordered_map<std::uint64_t, std::uint32_t> occurrences(const log::Record& record) {
  std::unordered_map<std::uint64_t, std::uint32_t> counts;
  for (const auto& entry : record.entries) {
    if (!entry.key->lead && !entry.key->is(log::mark::apart)) ++counts[entry.key->place];
  }
  return counts;
}

/// The models that have run with gradients on in an evaluation, and are not updated.
bool is_only_evaluated(const Timeline& stream, const log::Record& record, const Calls& calls, const log::Key& key) {
  const auto place = key.is_own(Channel::weight) || key.is_own(Channel::buffer) ? stream.place_of(key) : std::nullopt;
  if (!place || record.commit.kind != log::RecordKind::step || std::ranges::none_of(calls.all, &Call::had_gradients))
    return false;
  return std::ranges::none_of(record.entries, [&](const Entry& it) {
    const auto its_place = it.key->channel == Channel::gradient ? stream.place_of(*it.key) : std::nullopt;
    return its_place && its_place->model == place->model;
  });
}

/// Kept weights are what a step starts from, though they are read late. An evaluation in step 0 follows from the
/// first weights, and one of other inputs may be of the step's own batch, as a target network's is. What is saved at
/// the end follows from the final state.
void order_by_cause(RecordDiff& diff) {
  const bool batch_differs = std::ranges::any_of(
      diff.mismatches, [](const Mismatch& it) { return it.call == 0 && it.either().key->channel == Channel::batch; });
  const bool is_start = diff.a.commit.kind == log::RecordKind::start;
  const bool is_end = diff.a.commit.kind > log::RecordKind::step;
  std::ranges::stable_sort(diff.mismatches, {}, [&](const Mismatch& it) {
    const auto& key = *it.either().key;
    if (it.call > 0) return is_start || (is_end && is_saved(key)) || (batch_differs && it.has_other_inputs) ? 2 : 1;
    const bool is_kept = key.is(log::mark::apart) && key.frozen && !is_end;
    return is_kept && key.channel == Channel::weight ? 0 : 1;
  });
}

}  // namespace

std::int64_t RecordDiff::compared() const {
  return std::accumulate(equal.begin(), equal.end(), std::ssize(mismatches));
}

std::uint32_t RecordDiff::channels() const {
  std::uint32_t bits = 0;
  for (std::size_t i = 0; i < equal.size(); ++i) bits |= equal[i] > 0 ? 1U << i : 0;
  for (const auto& mismatch : mismatches) bits |= 1U << static_cast<unsigned>(mismatch.either().key->channel);
  return bits;
}

std::vector<std::string> unlike_options(const Timeline& a, const Timeline& b) {
  std::vector<std::string> unlike;
  for (const char* option : {"detail", "every", "include", "exclude"}) {
    auto values = a.headers(option);
    values.merge(b.headers(option));
    if (values.size() > 1) unlike.push_back(std::string("--") + option);
  }
  return unlike;
}

RecordComparer::RecordComparer(const Timeline& a, const Timeline& b, std::int64_t offset, IgnoreList& ignore,
                               Omissions& omissions)
    : a_(&a),
      b_(&b),
      offset_(offset),
      ignore_(&ignore),
      omissions_(&omissions),
      recorded_alike_(unlike_options(a, b).empty()),
      calls_are_the_run_(a.last_step() == 0 && b.last_step() == 0 && a.last().header("role") != log::background_role),
      excuses_(a, b, offset) {}

bool RecordComparer::counts(const Entry& entry, Scope scope) {
  const auto& key = *entry.key;
  if (key.lead || ignore_->ignores(key)) return false;
  if (const bool is_mode = log::is_mode(key.channel, key.name);
      excuses_.passes_over(key) || (is_mode && skips_modes_)) {
    omissions_->modes = omissions_->modes || is_mode;
    return false;
  }
  return scope != Scope::cut_short || !(log::is_state(key.channel) || key.channel == Channel::rng);
}

bool RecordComparer::judge(RecordDiff& diff, const Mismatch& pair) {
  for (const auto& side : {pair.a, pair.b}) {
    if (!side || side->key->kind != log::Kind::unhashed) continue;
    omissions_->note_unhashed(*side);
    return false;
  }
  const auto& key = *pair.either().key;
  if (pair.a && pair.b && (log::is_secret(*pair.a->key, pair.a->value) || log::is_secret(*pair.b->key, pair.b->value)))
    return false;
  const auto are_alike = [&](const log::StoredKey& a, const log::StoredKey& b) {
    return a.place == b.place ? a.traits.identity == b.traits.identity : a.dtype == b.dtype && a.shape == b.shape;
  };
  if (pair.a && pair.b && pair.a->value == pair.b->value && are_alike(*pair.a->key, *pair.b->key)) {
    ++diff.equal[static_cast<std::size_t>(key.channel)];
    return false;
  }
  if (pair.bearing() == Bearing::none ||
      (pair.bearing() == Bearing::argument && omissions_->idle_places.contains(key.place))) {
    // A cache or a saved value may well be in one run alone.
    if (pair.a && pair.b) omissions_->note_idle(*pair.a);
    return false;
  }
  if (key.channel != Channel::rng || a_->draws_from(key.name) || b_->draws_from(key.name)) return true;
  note_name(omissions_->idle_generators, std::string(key.name));
  return false;
}

/// Nearly always, both records have the same names in the same order.
bool RecordComparer::compare_in_order(RecordDiff& diff, Scope scope) {
  const auto& a = diff.a.entries;
  const auto& b = diff.b.entries;
  const auto same_place = [](const Entry& x, const Entry& y) {
    return x.key->place == y.key->place && x.key->lead == y.key->lead &&
           x.key->is(log::mark::apart) == y.key->is(log::mark::apart);
  };
  if (!std::ranges::equal(a, b, same_place)) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const Mismatch pair{a[i], b[i]}; counts(a[i], scope) && judge(diff, pair)) diff.mismatches.push_back(pair);
  }
  return true;
}

RecordComparer::Slots RecordComparer::slots_of(const log::Record& record, const Calls& calls, bool is_a, Scope scope) {
  const auto all = scope == Scope::after_resume ? occurrences(record) : decltype(occurrences(record))();
  const auto joined = excuses_.joins_forwards() ? slots_in_joined_forwards(record) : Slots();
  std::unordered_map<std::uint64_t, std::uint64_t> repeats;
  Slots slots(record.entries.size());
  for (const auto& entry : record.entries) {
    const auto& key = *entry.key;
    const auto* call = calls.all.empty() ? nullptr : calls.of_entries[entry.index];
    if (!counts(entry, scope) || (call && !call->partner && !counts_alone(*call))) continue;
    if (excuses_.joins_forwards() && is_of_a_forward(key) && !key.is(log::mark::apart)) {
      omissions_->later_forwards = omissions_->later_forwards || !joined[entry.index];
      slots[entry.index] = joined[entry.index];
      continue;
    }
    // An input is in the batch where gradients are on, so within a call only the name counts.
    const auto place =
        call ? digest::fold(reinterpret_cast<std::uintptr_t>(is_a || !call->partner ? call : call->partner),
                            digest::hash_text(key.name))
             : key.place + (key.marks & log::mark::apart);
    const auto repeat = repeats[place]++;
    // After a resume, the user's values pair from the back: the first ones may date from before the checkpoint.
    const bool from_back = !call && !all.empty() && log::is_optional(key.channel) && all.contains(place);
    slots[entry.index] = digest::fold(place, from_back ? all.at(place) - 1 - repeat : repeat);
  }
  return slots;
}

void RecordComparer::leave_out_lone_calls(const Calls& calls, bool is_a) {
  for (const auto& call : calls.all) {
    if (call.partner || call.is_repeat || counts_alone(call) || !excuses_.compares_calls()) continue;
    note_name(omissions_->only_by[is_a ? 0 : 1],
              call.kind == log::CallKind::save ? "saves" : fmt::format("evaluations of `{}`", call.module));
  }
}

bool RecordComparer::counts_alone(const Call& call) const {
  return calls_are_the_run_ && excuses_.compares_calls() && call.kind == log::CallKind::evaluation && !call.is_repeat;
}

void RecordComparer::compare_by_slots(RecordDiff& diff, std::int64_t step, Scope scope) {
  const auto calls_of = [&](const log::Record& record) {
    return excuses_.compares_calls() ? calls_in(record) : excuses_.compares_outputs() ? outputs_in(record) : Calls();
  };
  auto calls_a = calls_of(diff.a);
  auto calls_b = calls_of(diff.b);
  pair_calls(calls_a, calls_b,
             excuses_.compares_outputs()    ? CallOrder::by_name
             : scope == Scope::after_resume ? CallOrder::backwards
             : scope == Scope::end          ? CallOrder::last
                                            : CallOrder::forwards);
  // All that came before a resume is left out anyway.
  if (scope != Scope::after_resume) {
    const auto is_lone = [](const Call& it) { return it.kind == log::CallKind::evaluation && !it.partner; };
    diff.has_lone_evaluation = std::ranges::any_of(calls_a.all, is_lone) || std::ranges::any_of(calls_b.all, is_lone);
    leave_out_lone_calls(calls_a, /*is_a=*/true);
    leave_out_lone_calls(calls_b, /*is_a=*/false);
  }
  const auto slots_a = slots_of(diff.a, calls_a, /*is_a=*/true, scope);
  const auto slots_b = slots_of(diff.b, calls_b, /*is_a=*/false, scope);

  std::vector<std::pair<std::size_t, Mismatch>> pairs;  // with their place in execution order
  std::unordered_map<std::uint64_t, std::size_t> in_a(diff.a.entries.size());
  for (const auto& entry : diff.a.entries) {
    const auto& slot = slots_a[entry.index];
    if (!slot) continue;
    in_a.emplace(*slot, pairs.size());
    pairs.emplace_back(2 * pairs.size() + 1, Mismatch{entry, std::nullopt});
  }
  std::size_t position = 0;
  for (const auto& entry : diff.b.entries) {
    const auto& slot = slots_b[entry.index];
    if (!slot) continue;
    if (const auto found = in_a.find(*slot); found != in_a.end()) {
      pairs[found->second].second.b = entry;
      position = pairs[found->second].first + 1;
    } else {
      pairs.emplace_back(position, Mismatch{std::nullopt, entry});
    }
  }
  std::ranges::stable_sort(pairs, {}, [](const auto& item) { return item.first; });
  const auto counts_a = occurrences(diff.a);
  const auto counts_b = occurrences(diff.b);
  for (auto& [order, pair] : pairs) {
    const auto entry = pair.either();
    const auto& calls = pair.a ? calls_a : calls_b;
    const auto* call = calls.all.empty() ? nullptr : calls.of_entries[entry.index];
    pair.other_lacks_name = !(pair.a ? counts_b : counts_a).contains(entry.key->place);
    if (call && entry.key->channel == Channel::output)
      std::tie(pair.module, pair.call, pair.has_other_inputs) =
          std::tie(call->module, call->number, call->has_other_inputs);
    const bool differs = pair.a && pair.b ? judge(diff, pair)
                         : call ? scope != Scope::cut_short && judge_lone_in_call(diff, pair, *call)
                                : !is_only_evaluated(pair.a ? *a_ : *b_, pair.a ? diff.a : diff.b, calls, *entry.key) &&
                                      judge_lone(diff, pair, step, scope);
    if (differs) diff.mismatches.push_back(pair);
  }
}

void RecordComparer::compare(RecordDiff& diff, std::int64_t step, Scope scope) {
  skips_modes_ = has_hidden_mode(diff.a) || has_hidden_mode(diff.b);
  if (has_calls(diff.a) || has_calls(diff.b) || !compare_in_order(diff, scope)) compare_by_slots(diff, step, scope);
  order_by_cause(diff);
}

RecordDiff RecordComparer::step(std::int64_t step) {
  RecordDiff diff{a_->record(step), b_->record(step - offset_)};
  const bool resumes = (offset_ != 0 && step == std::max<std::int64_t>(offset_, 0) + 1) || a_->follows_restart(step) ||
                       b_->follows_restart(step - offset_);
  auto scope = resumes ? Scope::after_resume : Scope::whole;
  if (step > a_->last_step()) {
    const bool both_ok = a_->last().ending() == log::Ending::ok && b_->last().ending() == log::Ending::ok;
    scope = both_ok ? Scope::end : Scope::cut_short;
  }
  compare(diff, step, scope);
  return diff;
}

}  // namespace repro::compare
