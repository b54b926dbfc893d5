#include "compare/match/entries.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "compare/match/forwards.hpp"
#include "digest/mix.hpp"
#include "log/redaction.hpp"

namespace repro::compare {
namespace {

using log::Channel;
using log::Entry;

constexpr std::size_t most_listed_omissions = 1000;

std::string full_name(const Entry& entry) {
  const auto channel = log::name_of(entry.key->channel);
  return entry.key->name == channel ? std::string(channel) : std::string(channel) + " " + std::string(entry.key->name);
}

void list(std::set<std::string>& names, std::string name) {
  if (names.size() < most_listed_omissions) names.insert(std::move(name));
}

/// A renamed view has made it a lead.
bool has_hidden_mode(const log::Record& record) {
  return std::ranges::any_of(
      record.entries, [](const Entry& it) { return it.key->lead && log::is_mode(it.key->channel, it.key->name); });
}

std::unordered_map<std::uint64_t, std::uint32_t> occurrences(const log::Record& record) {
  std::unordered_map<std::uint64_t, std::uint32_t> counts;
  for (const auto& entry : record.entries) {
    if (!entry.key->lead) ++counts[entry.key->place];
  }
  return counts;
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
      joins_forwards_(a.is_cpp() != b.is_cpp()),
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
    if (omissions_->unhashed.size() < most_listed_omissions)
      omissions_->unhashed.emplace(full_name(*side), side->key->text);
    return false;
  }
  const auto& key = *pair.either().key;
  if (pair.a && pair.b && (log::is_secret(*pair.a->key, pair.a->value) || log::is_secret(*pair.b->key, pair.b->value)))
    return false;
  const auto are_alike = [&](const log::StoredKey& a, const log::StoredKey& b) {
    return a.place == b.place ? a.traits.identity == b.traits.identity
                              : key.channel == Channel::batch && a.dtype == b.dtype && a.shape == b.shape;
  };
  if (pair.a && pair.b && pair.a->value == pair.b->value && are_alike(*pair.a->key, *pair.b->key)) {
    ++diff.equal[static_cast<std::size_t>(key.channel)];
    return false;
  }
  if (key.channel != Channel::rng || a_->draws_from(key.name) || b_->draws_from(key.name)) return true;
  list(omissions_->idle_generators, std::string(key.name));
  return false;
}

bool RecordComparer::judge_lone(RecordDiff& diff, Mismatch& lone, std::int64_t step, Scope scope) {
  const auto entry = lone.either();
  const auto& key = *entry.key;
  const bool in_a = lone.a.has_value();
  const bool thinned = log::is_bulky(key.channel) && ((diff.a.commit.flags | diff.b.commit.flags) & log::is_thinned);
  if (thinned || !recorded_alike_) return false;
  if (lone.other_lacks_name && excuses_.leaves_out(entry, in_a, in_a ? diff.b : diff.a)) {
    list(omissions_->only_in[in_a ? 0 : 1], full_name(entry));
    return false;
  }
  if (step > 0 && scope != Scope::end && !key.frozen && excuses_.is_final_state_of_other(entry, in_a)) return false;
  if (log::is_state(key.channel) &&
      (in_a ? diff.b : diff.a).lead(Channel::setting, std::string(log::borrowed_lead).append(key.name)))
    return false;
  if (key.frozen && scope != Scope::end) {
    (in_a ? lone.b : lone.a) = in_a ? b_->latest(key, step - offset_) : a_->latest(key, step);
    return judge(diff, lone);
  }
  // A weight that was frozen in mid-run may keep its last gradient, and is then recorded at every step.
  if (key.channel == Channel::weight && scope != Scope::end) {
    const auto frozen = in_a ? b_->latest_frozen(key, step - offset_) : a_->latest_frozen(key, step);
    if (frozen && frozen->value == entry.value) {
      (in_a ? lone.b : lone.a) = frozen;
      return judge(diff, lone);
    }
  }
  // Where both runs record a name, and one does so more often, they did different things.
  const bool only_one_has_it = lone.other_lacks_name || scope == Scope::after_resume;
  // An optimizer may be gone by the end.
  const bool excused = (log::is_optional(key.channel) && only_one_has_it) || scope == Scope::cut_short ||
                       (scope == Scope::end && key.channel == Channel::optimizer);
  if (!excused) return judge(diff, lone);
  if (log::is_optional(key.channel)) list(omissions_->only_in[in_a ? 0 : 1], full_name(entry));
  return false;
}

/// Nearly always, both records have the same names in the same order.
bool RecordComparer::compare_in_order(RecordDiff& diff, Scope scope) {
  const auto& a = diff.a.entries;
  const auto& b = diff.b.entries;
  const auto same_place = [](const Entry& x, const Entry& y) {
    return x.key->place == y.key->place && x.key->lead == y.key->lead;
  };
  if (!std::ranges::equal(a, b, same_place)) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const Mismatch pair{a[i], b[i]}; counts(a[i], scope) && judge(diff, pair)) diff.mismatches.push_back(pair);
  }
  return true;
}

void RecordComparer::compare(RecordDiff& diff, std::int64_t step, Scope scope) {
  skips_modes_ = has_hidden_mode(diff.a) || has_hidden_mode(diff.b);
  if (compare_in_order(diff, scope)) return;
  const auto counts_a = occurrences(diff.a);
  const auto counts_b = occurrences(diff.b);
  using Slots = std::vector<std::optional<std::uint64_t>>;
  const auto joined_a = joins_forwards_ ? slots_in_joined_forwards(diff.a) : Slots();
  const auto joined_b = joins_forwards_ ? slots_in_joined_forwards(diff.b) : Slots();
  const auto slot_of = [&](const Entry& entry, const auto& repeats,
                           const Slots& joined) -> std::optional<std::uint64_t> {
    if (!counts(entry, scope)) return std::nullopt;
    if (joins_forwards_ && is_of_a_forward(*entry.key)) {
      omissions_->later_forwards = omissions_->later_forwards || !joined[entry.index];
      return joined[entry.index];
    }
    // After a resume, the user's values pair from the back: the first ones may date from before the checkpoint.
    const bool from_back = scope == Scope::after_resume && log::is_optional(entry.key->channel);
    return digest::fold(entry.key->place, from_back ? repeats.at(entry.key->place) - 1 - entry.repeat : entry.repeat);
  };

  std::vector<std::pair<std::size_t, Mismatch>> pairs;  // with their place in execution order
  std::unordered_map<std::uint64_t, std::size_t> in_a(diff.a.entries.size());
  for (const auto& entry : diff.a.entries) {
    const auto slot = slot_of(entry, counts_a, joined_a);
    if (!slot) continue;
    in_a.emplace(*slot, pairs.size());
    pairs.emplace_back(2 * pairs.size() + 1, Mismatch{entry, std::nullopt});
  }
  std::size_t position = 0;
  for (const auto& entry : diff.b.entries) {
    const auto slot = slot_of(entry, counts_b, joined_b);
    if (!slot) continue;
    if (const auto found = in_a.find(*slot); found != in_a.end()) {
      pairs[found->second].second.b = entry;
      position = pairs[found->second].first + 1;
    } else {
      pairs.emplace_back(position, Mismatch{std::nullopt, entry});
    }
  }
  std::ranges::stable_sort(pairs, {}, [](const auto& item) { return item.first; });
  for (auto& [order, pair] : pairs) {
    pair.other_lacks_name = !(pair.a ? counts_b : counts_a).contains(pair.either().key->place);
    if (pair.a && pair.b ? judge(diff, pair) : judge_lone(diff, pair, step, scope)) diff.mismatches.push_back(pair);
  }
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

// The generators stay out: the first step holds them as they were on entering its forward, in both runs.
RecordDiff RecordComparer::restored_state() {
  const bool b_resumes = offset_ >= 0;
  const auto& whole = b_resumes ? *a_ : *b_;
  const auto& resumed = b_resumes ? *b_ : *a_;
  const auto from = std::abs(offset_);
  RecordDiff diff{a_->record(b_resumes ? from : 0), b_->record(b_resumes ? 0 : from)};
  const auto& restored = b_resumes ? diff.b : diff.a;
  if (!recorded_alike_ || (whole.commit(from).flags & log::is_thinned)) return diff;

  std::unordered_map<std::uint64_t, Entry> known;
  for (const auto& entry : whole.record(0).entries) {
    if (entry.key->channel == Channel::config && entry.repeat == 0) known.emplace(entry.key->place, entry);
  }
  for (const auto& entry : (b_resumes ? diff.a : diff.b).entries) {
    if (log::is_state(entry.key->channel)) known.emplace(entry.key->place, entry);
  }
  const auto in_whole = [&](const Entry& entry) -> std::optional<Entry> {
    if (const auto found = known.find(entry.key->place); found != known.end()) return found->second;
    return log::is_state(entry.key->channel) ? whole.latest(*entry.key, from) : std::nullopt;
  };
  const auto judge_pair = [&](const std::optional<Entry>& earlier, const std::optional<Entry>& later) {
    const auto pair = b_resumes ? Mismatch{earlier, later} : Mismatch{later, earlier};
    if (judge(diff, pair)) diff.mismatches.push_back(pair);
  };

  std::unordered_set<std::uint64_t> done;
  for (const auto& entry : restored.entries) {
    const bool is_config = entry.key->channel == Channel::config;
    if (!(is_config || log::is_state(entry.key->channel)) || !counts(entry, Scope::whole)) continue;
    if (!done.insert(entry.key->place).second) continue;
    if (const auto earlier = in_whole(entry); earlier || !is_config) judge_pair(earlier, entry);
  }
  // What was not restored matters only where the next update uses it.
  const auto next = resumed.next_full_step(1);
  if (next > resumed.last_step()) return diff;
  for (const auto& entry : resumed.record(next).entries) {
    if (!log::is_state(entry.key->channel) || !counts(entry, Scope::whole) || done.contains(entry.key->place)) continue;
    if (const auto earlier = in_whole(entry)) judge_pair(earlier, std::nullopt);
  }
  return diff;
}

}  // namespace repro::compare
