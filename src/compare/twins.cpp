#include "compare/twins.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "common/text.hpp"
#include "compare/excerpt.hpp"
#include "compare/health.hpp"
#include "compare/model_names.hpp"
#include "compare/streams.hpp"

namespace repro::compare {
namespace {

using log::Channel;

struct Step {
  std::int64_t number;
  log::Record record;
};

struct Start {
  std::vector<std::pair<log::Key, std::uint64_t>> state;
  std::int64_t first_step = 0;  // 0 where the model has none
  bool is_late = false;         // step 0 has nothing of it
};

std::ptrdiff_t count_like(const log::Record& record, const log::Entry& entry) {
  return std::ranges::count_if(
      record.entries, [&](const log::Entry& it) { return !it.key->lead && it.key->place == entry.key->place; });
}

bool moves_within(const log::Record& record, const log::Entry& generator) {
  std::set<std::uint64_t> states;
  for (const auto& entry : record.entries) {
    if (!entry.key->lead && entry.key->place == generator.key->place) states.insert(entry.value);
  }
  return states.size() > 1;
}

/// Whether entries like this one, which name no model, can be taken as the own of each of two models' steps. They
/// cannot where both forwards come before the first update. A generator bears only on steps that draw from it, or on
/// their batches.
bool is_attributable(const log::Entry& entry, const log::Record& own, const log::Record& other) {
  if (log::is_optional(entry.key->channel) || log::is_bulky(entry.key->channel)) return false;
  if (count_like(own, entry) != count_like(other, entry)) return false;
  return entry.key->channel != Channel::rng || own.commit.batch != other.commit.batch || moves_within(own, entry) ||
         moves_within(other, entry);
}

/// Goes through one model's steps, and copies them.
class Follower {
 public:
  Follower(const log::Segment& segment, const ModelNames& names, std::string_view model)
      : segment_(&segment), names_(&names), model_(model), excerpt_(segment, model) {}

  std::optional<Step> next() {
    while (step_ < segment_->last_step()) {
      auto record = segment_->record(++step_);
      keep_frozen(record);
      if (std::ranges::any_of(record.entries, [&](const log::Entry& entry) {
            return entry.key->channel == Channel::gradient && own_key(entry);
          }))
        return Step{step_, std::move(record)};
    }
    return std::nullopt;
  }

  /// The state that it starts from. A model that trains second may have been made or loaded since step 0.
  [[nodiscard]] Start start(const std::optional<Step>& first) const {
    std::vector<std::pair<log::Key, std::uint64_t>> state;
    for (const auto& entry : segment_->record(0).entries) {
      if (const auto key = own_key(entry); key && !key->lead) state.emplace_back(*key, entry.value);
    }
    const bool is_late = state.empty();
    if (!first) return {std::move(state), 0, is_late};
    for (const auto& entry : first->record.entries) {
      auto key = is_first_value(*entry.key) && entry.key->kind <= log::Kind::unhashed ? own_key(entry) : std::nullopt;
      if (!key) continue;
      key->channel = Channel::weight;
      key->lead = false;
      const auto known = std::ranges::find_if(
          state, [&](const auto& it) { return it.first.channel == Channel::weight && it.first.name == key->name; });
      if (known == state.end()) {
        state.emplace_back(*key, entry.value);
      } else if (!known->first.frozen) {
        *known = {*key, entry.value};
      }
    }
    return {std::move(state), first->number, is_late};
  }

  /// Returns whether that was all of it: the rest is frozen weights, which wait for the first step, or goes uncompared.
  bool copy_start(const Start& own, const Start& other) {
    std::set<std::pair<Channel, std::string_view>> shared;
    for (const auto& [key, value] : other.state) shared.emplace(key.channel, key.name);
    bool is_whole = true;
    for (const auto& [key, value] : own.state) {
      if (!other.is_late || shared.contains({key.channel, key.name})) {
        excerpt_.add(key, value);
      } else if (key.frozen) {
        frozen_.try_emplace(key.name, key, value);
      } else {
        is_whole = false;
      }
    }
    excerpt_.commit(log::RecordKind::start, own.first_step);
    return is_whole;
  }

  void copy_step(const Step& own, const std::optional<Step>& other) {
    const auto& record = own.record;
    const bool apart = other && other->number != own.number;
    std::unordered_map<std::uint64_t, bool> attributable;
    bool has_mode = false;
    for (const auto& entry : record.entries) {
      if (entry.key->lead || entry.key->frozen || mark_folded(entry)) continue;
      if (const auto key = own_key(entry)) {
        // A watched model has its mode recorded at the other's forwards too.
        if (key->channel != Channel::setting || !std::exchange(has_mode, true)) excerpt_.copy(record, entry, *key);
      } else if (apart && !names_->place_of(*entry.key)) {
        const auto [known, is_new] = attributable.try_emplace(entry.key->place);
        if (is_new) known->second = is_attributable(entry, record, other->record);
        if (known->second) excerpt_.copy(record, entry, *entry.key);
      }
    }
    for (const auto& [name, entry] : std::exchange(frozen_, {})) excerpt_.add(entry.first, entry.second);
    excerpt_.commit(log::RecordKind::step, own.number);
  }

  std::shared_ptr<const log::Segment> finish() {
    if (!segment_->has_end_record()) return excerpt_.finish();
    const auto end = segment_->record(segment_->last_step() + 1);
    for (const auto& entry : end.entries) {
      const auto& key = *entry.key;
      if (key.lead && key.channel == Channel::setting) copy_caveat(entry);
      if (key.lead || mark_folded(entry) || !log::is_state(key.channel)) continue;
      if (const auto own = own_key(entry)) excerpt_.copy(end, entry, *own);
    }
    excerpt_.commit(end.commit.kind, segment_->last_step() + 1);
    return excerpt_.finish();
  }

 private:
  [[nodiscard]] std::optional<log::Key> own_key(const log::Entry& entry) const {
    const auto place = names_->place_of(*entry.key);
    if (!place || place->model != model_) return std::nullopt;
    log::Key key = *entry.key;
    key.name = place->name;
    return key;
  }

  /// Frozen weights are recorded when they change, which may be in the other's step.
  void keep_frozen(const log::Record& record) {
    for (const auto& entry : record.entries) {
      if (const auto key = entry.key->frozen ? own_key(entry) : std::nullopt) frozen_[key->name] = {*key, entry.value};
    }
  }

  /// A lead of the end record that says what was not recorded.
  void copy_caveat(const log::Entry& entry) {
    log::Key key = *entry.key;
    if (key.name == log::partial_model_lead) excerpt_.add(key, entry.value);
    if (!key.name.starts_with(log::borrowed_lead)) return;
    const auto place = names_->place_of(key.name.substr(log::borrowed_lead.size()));
    if (!place || place->model != model_) return;
    const auto name = std::string(log::borrowed_lead).append(place->name);
    key.name = name;
    excerpt_.add(key, entry.value);
  }

  /// What an overlong step has folded into one entry may be either model's.
  bool mark_folded(const log::Entry& entry) {
    if (entry.key->name != log::further_entries || !log::is_bulky(entry.key->channel)) return false;
    log::Key key = *entry.key;
    key.kind = log::Kind::unhashed;
    key.text = "the step has too many entries to tell its models apart";
    excerpt_.add(key, 0);
    return true;
  }

  const log::Segment* segment_;
  const ModelNames* names_;
  std::string_view model_;
  Excerpt excerpt_;
  std::int64_t step_ = 0;
  std::map<std::string_view, std::pair<log::Key, std::uint64_t>> frozen_;  // not yet copied
};

const log::Segment& whole_segment(const log::Run& run, const log::Stream& stream) {
  const auto who = subject(run, stream.name);
  if (stream.segments.size() > 1)
    throw Error(fmt::format("{} was restarted, and --model follows one launch. Record one by itself.", who));
  const auto& segment = *stream.segments.front();
  if (segment.header_number("every") > 1 || !segment.header("include").empty() || !segment.header("exclude").empty()) {
    throw Error(
        fmt::format("{} lacks entries that --model needs. Record it without --every, --include and --exclude.", who));
  }
  return segment;
}

void separate(const log::Run& run, const log::Stream& stream, const ModelNames& names, const DiffOptions& options,
              Twins& twins) {
  const auto& segment = whole_segment(run, stream);
  const auto models = std::array{twins.runs[0].path.string(), twins.runs[1].path.string()};
  Follower a(segment, names, models[0]);
  Follower b(segment, names, models[1]);
  auto in_a = a.next();
  auto in_b = b.next();
  const std::array is_here{in_a.has_value(), in_b.has_value()};
  const auto start_a = a.start(in_a);
  const auto start_b = b.start(in_b);
  const bool a_is_whole = a.copy_start(start_a, start_b);
  const bool b_is_whole = b.copy_start(start_b, start_a);
  if ((!a_is_whole || !b_is_whole) && std::ranges::count(twins.left_out, "late-model", &Remark::id) == 0)
    twins.left_out.push_back({"late-model", "part of the initial state, since one model came after step 0"});
  while (in_a || in_b) {
    if (options.progress && in_a && in_a->number % steps_between_progress == 0)
      options.progress("separating", static_cast<double>(in_a->number) / static_cast<double>(segment.last_step()));
    if (in_a) a.copy_step(*in_a, in_b);
    if (in_b) b.copy_step(*in_b, in_a);
    in_a = a.next();
    in_b = b.next();
  }
  if (is_here[0]) twins.runs[0].streams.push_back({stream.name, {a.finish()}});
  if (is_here[1]) twins.runs[1].streams.push_back({stream.name, {b.finish()}});
}

void check_options(const DiffOptions& options, const std::string& a, const std::string& b) {
  if (a == b) throw Error(fmt::format("{0} would be compared with itself. Name two models, as in model0:model1.", a));
  if (options.offset || options.tolerance)
    throw Error("two models of one run are compared bit for bit, from their first steps. Give no offset or tolerance.");
  if (options.streams && options.streams->first != options.streams->second)
    throw Error("--model compares within a stream. Give --stream one name.");
}

}  // namespace

Twins separate_models(const log::Run& run, const DiffOptions& options) {
  const auto [a, b] = options.models.value_or(std::pair<std::string, std::string>());
  check_options(options, a, b);
  Twins twins{{log::Run{a, {}, run.launches}, log::Run{b, {}, run.launches}},
              {{"outside-models", "what cannot be laid to one of the two models, such as outputs and metrics"}}};
  std::set<std::string> all;
  for (const auto& stream : run.streams) {
    const ModelNames names(*stream.segments.back());
    all.insert(names.trained().begin(), names.trained().end());
    if (names.trained().contains(a) || names.trained().contains(b)) separate(run, stream, names, options, twins);
  }
  for (const auto& twin : twins.runs) {
    if (!twin.streams.empty()) continue;
    throw Error(fmt::format("{} has no trained model \"{}\". {}", run.path.string(), twin.path.string(),
                            all.size() > 1 ? fmt::format("Choose two of: {}.", join_some({all.begin(), all.end()}, 20))
                                           : "Record a program that trains two, or compare two logs."));
  }
  return twins;
}

}  // namespace repro::compare
