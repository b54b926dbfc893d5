#include "record/step.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "common/secrets.hpp"
#include "digest/mix.hpp"
#include "log/redaction.hpp"

namespace repro::record {
namespace {

using digest::fold;
using digest::hash_text;
using log::Kind;

constexpr std::size_t most_waiting = 1 << 15;
constexpr std::int64_t generator_state_interval = 1024;

/// Steps 0, 1, 2, 4, 8 and so on, and then at a fixed interval.
bool keeps_whole_state(std::int64_t step) {
  return step % generator_state_interval == 0 || std::has_single_bit(static_cast<std::uint64_t>(step));
}

}  // namespace

log::Key Step::make_key(Channel channel, Kind kind, std::string_view name, Role role) const {
  log::Key key;
  key.channel = channel;
  key.kind = kind;
  key.lead = role == Role::lead;
  key.frozen = role == Role::frozen || role == Role::frozen_final || role == Role::frozen_quiet;
  key.marks = marks;
  key.name = name.substr(0, longest_text);
  return key;
}

void Step::add(const log::Key& key, std::uint64_t value) {
  if (!key.lead && !history_->selection.takes(key.channel, key.name)) return;
  if (log::is_bulky(key.channel) && !log::is_attribute(key)) {
    store(key, value);
    return;
  }
  const log::Redacted redacted(key);
  store(redacted.key, redacted.rule.apply(key, value));
}

void Step::store(const log::Key& key, std::uint64_t value) {
  if (!key.lead) note_given(key.channel);
  if (history_->defers) {
    wait(std::make_shared<Waiting>(key,
                                   std::array{std::string(key.name), std::string(key.dtype), std::string(key.shape),
                                              std::string(key.layout), std::string(key.text)},
                                   value));
  } else if (draft_.entries.size() < most_entries || key.kind == Kind::drawn || key.channel == Channel::environment) {
    history_->writer.add(draft_, key, value);
  } else if (!key.lead) {
    auto& overflow = overflow_[static_cast<std::size_t>(key.channel)];
    overflow.digest = fold(fold(overflow.digest, log::identity_of(key)), value);
    overflow.unhashed = overflow.unhashed || key.kind == Kind::unhashed;
  }
}

void Step::wait(Late entry) {
  if (waiting_.empty()) waiting_.reserve(history_->last_waiting);
  waiting_.push_back(std::move(entry));
  if (waiting_.size() >= most_waiting) settle();
}

void Step::settle() {
  history_->settle_those_before(*this);
  const auto batches = devices_.collect();
  if (waiting_.empty()) return;
  const digest::PlainArithmetic guard;
  history_->last_waiting = waiting_.size();
  draft_.entries.reserve(draft_.entries.size() + waiting_.size());
  const bool defers = std::exchange(history_->defers, false);
  const auto own_marks = std::exchange(marks, 0);
  for (const auto& entry : std::exchange(waiting_, {})) {
    if (const auto* awaited = std::get_if<Awaited>(&entry)) {
      add(*awaited, guard);
    } else if (const auto* count = std::get_if<std::pair<log::Writer::StoredKey, std::uint64_t>>(&entry)) {
      log::Writer::add(draft_, count->first, count->second);
    } else if (const auto* tensor = std::get_if<std::shared_ptr<const Measured>>(&entry)) {
      add(**tensor);
    } else {
      const auto& [its_key, texts, value] = *std::get<std::shared_ptr<const Waiting>>(entry);
      auto key = its_key;
      std::tie(key.name, key.dtype, key.shape, key.layout, key.text) =
          std::tie(texts[0], texts[1], texts[2], texts[3], texts[4]);
      store(key, value);
    }
  }
  history_->defers = defers;
  marks = own_marks;
}

log::Marks Step::plain_marks(Channel channel) const {
  return channel == Channel::batch || (channel == Channel::output && (marks & log::mark::apart)) ? log::mark::plain : 0;
}

void Step::scalar(Channel channel, std::string_view name, const digest::DType& dtype, std::uint64_t bits, Role role) {
  const Marked marked(*this, plain_marks(channel));
  auto key = make_key(channel, Kind::value, name, role);
  key.dtype = dtype.name;
  add(key, bits);
}

void Step::real(Channel channel, std::string_view name, double value, Role role) {
  scalar(channel, name, digest::float64, std::bit_cast<std::uint64_t>(value), role);
  if (!std::isfinite(value) && log::is_result(channel) && plain_marks(channel) == 0 &&
      history_->selection.takes(channel, name))
    add(make_key(channel, Kind::non_finite, name, Role::lead), 1);
}

void Step::integer(Channel channel, std::string_view name, std::int64_t value, Role role) {
  scalar(channel, name, digest::int64, static_cast<std::uint64_t>(value), role);
}

void Step::boolean(Channel channel, std::string_view name, bool value, Role role) {
  scalar(channel, name, digest::boolean, value ? 1 : 0, role);
}

void Step::text(Channel channel, std::string_view name, std::string_view value, Role role) {
  const Marked marked(*this, plain_marks(channel));
  auto key = make_key(channel, Kind::text, name, role);
  key.text = value.substr(0, longest_text);
  add(key, hash_text(value));
}

void Step::seen_text(Channel channel, std::string_view name, std::string_view value) {
  // The redaction of any other channel knows that its text may be the user's.
  if (channel != Channel::metric) {
    text(channel, name, value);
  } else if (names_secret(name)) {
    text(channel, name, secret_mark);
  } else {
    auto key = make_key(channel, Kind::text, name, Role::compared);
    key.text = log::may_keep(value) ? value : "";
    add(key, hash_text(value));
  }
}

void Step::bytes(Channel channel, std::string_view name, std::span<const std::byte> value) {
  const std::array shape{static_cast<std::int64_t>(value.size())};
  const std::array<std::int64_t, 1> strides{1};
  tensor(channel, name, host_tensor(digest::uint8, value.data(), shape, strides));
}

void Step::hash(Channel channel, std::string_view name, std::string_view value) {
  add(make_key(channel, Kind::digest, name, Role::compared), hash_text(value));
}

void Step::generator(std::string_view name, const Generator& generator, Role role) {
  if (!history_->selection.takes(Channel::rng, name)) return;
  const auto digest = hash_text(generator.state);
  auto key = make_key(Channel::rng, Kind::digest, name, role);
  key.dtype = generator.algorithm;
  add(key, digest);

  const auto detail = [&](Kind kind) { return make_key(Channel::rng, kind, name, Role::lead); };
  if (generator.seed) add(detail(Kind::seed), *generator.seed);
  if (generator.position) add(detail(Kind::position), *generator.position);
  if (generator.algorithm == log::twister_name && generator.state.size() > log::twister_bytes) {
    add(detail(Kind::words), hash_text(std::string_view(generator.state).substr(0, log::twister_bytes)));
  }
  auto found = history_->generators.find(name);
  if (found == history_->generators.end())
    found = history_->generators.emplace(name, History::SeenGenerator{digest}).first;
  auto& seen = found->second;
  if (digest != seen.first && !std::exchange(seen.drawn, true)) add(detail(Kind::drawn), 0);
  // Once a step is enough: a reader reaches the other moments by advancing a copy.
  const bool first_in_step = repeats_[fold(hash_text(name), 0)]++ == 0;
  if (first_in_step && digest != seen.last_stored && keeps_whole_state(history_->steps + 1)) {
    auto state = detail(Kind::state);
    state.text = generator.state;
    add(state, seen.last_stored = digest);
  }
}

void Step::unhashed(Channel channel, std::string_view name, std::string_view reason) {
  // A model that is kept on the meta device, or whose memory has been freed, has no values that could differ.
  if ((marks & log::mark::apart) && log::is_state(channel)) return;
  auto key = make_key(channel, Kind::unhashed, name, Role::compared);
  key.text = reason.substr(0, std::min(reason.find('\n'), longest_text));
  add(key, 0);
}

void Step::call(log::CallKind kind, std::uint64_t number, std::string_view module) {
  auto key = make_key(Channel::setting, Kind::value, log::call_leads.at(static_cast<std::size_t>(kind)), Role::lead);
  key.dtype = digest::int64.name;
  key.text = module.substr(0, longest_text);
  key.marks = 0;
  store(key, number);
}

void Step::leave(Channel channel, std::string_view name) {
  settle();
  if (history_->kept.erase(fold(hash_text(name), static_cast<std::uint64_t>(channel))) == 0) return;
  auto key = make_key(channel, Kind::text, name, Role::frozen);
  key.lead = true;
  store(key, hash_text(""));
}

// Not through `add`, whose limit would drop them unnoticed. The trace has a limit of its own.
void Step::traced(const Operator& call) {
  const auto put = [&](Kind kind, std::string_view name, std::uint64_t value, std::string_view text = {},
                       const Operator::Value& type = {}) {
    auto key = make_key(Channel::op, kind, name, Role::lead);
    key.text = text.substr(0, longest_text);
    key.dtype = type.dtype;
    key.shape = type.shape;
    const log::Redacted redacted(key);
    history_->writer.add(draft_, redacted.key, redacted.rule.apply(key, value));
  };
  put(Kind::text, "name", 0, call.name);
  for (const auto& [name, text] : {std::pair("arguments", &call.arguments),
                                   {"node", &call.node},
                                   {"module", &call.module},
                                   {"source", &call.source},
                                   {"callers", &call.callers}}) {
    if (!text->empty()) put(Kind::text, name, hash_text(*text), *text);
  }
  if (call.forward) put(Kind::value, "forward", static_cast<std::uint64_t>(*call.forward));
  if (call.generator != 0) put(Kind::value, "generator", call.generator);
  for (const auto& [name, values] : {std::pair("input", &call.inputs), {"output", &call.outputs}}) {
    for (const auto& value : *values) {
      const auto& summary = value.summary;
      put(!summary         ? Kind::unhashed
          : summary->value ? Kind::value
                           : Kind::digest,
          name, summary ? summary->value.value_or(summary->digest) : 0,
          value.unreadable ? "the tracer cannot read such a tensor" : "", value);
      if (summary && summary->sketch && !summary->value && values == &call.outputs) {
        draft_.sketches.push_back({*summary->sketch, hash_text(value.shape),
                                   static_cast<std::uint32_t>(draft_.entries.size() - 1),
                                   static_cast<std::uint32_t>(Channel::op)});
      }
      if (value.non_finite == 0) continue;
      put(Kind::value, "non_finite", static_cast<std::uint64_t>(value.non_finite));
      put(Kind::value, value.has_nan ? "first_nan" : "first_infinity",
          static_cast<std::uint64_t>(value.first_non_finite));
    }
  }
}

void Step::environment(std::string_view key, std::string_view value) {
  const auto known = history_->environment.find(key);
  if (known != history_->environment.end() && known->second == value) return;
  history_->environment[std::string(key)] = value;
  text(Channel::environment, key, value, Role::lead);
}

log::Draft& Step::seal() {
  settle();
  given_ = 0;
  for (const auto& [channel, shards] : std::exchange(shards_, {})) {
    auto& total = totals_[channel];
    if (shards.in_place) {
      draft_.sketches.push_back({shards.in_place->sketch, shards.in_place->members, log::shards_in_place, channel});
      draft_.sketches.push_back({total.sketch, total.members, log::unsharded, channel});
    }
    const digest::PlainArithmetic guard;
    total.sketch += shards.as_they_are.sketch;
    total = {total.sketch, total.members + shards.as_they_are.members, log::whole_channel, channel};
  }
  for (std::size_t i = 0; i < log::compared_channels; ++i) {
    if (const auto [digest, unhashed] = std::exchange(overflow_[i], {}); digest != 0) {
      const auto kind = unhashed ? Kind::unhashed : Kind::digest;
      history_->writer.add(draft_, make_key(static_cast<Channel>(i), kind, log::further_entries, Role::compared),
                           digest);
    }
    if (totals_[i].entry == log::whole_channel) draft_.sketches.push_back(std::exchange(totals_[i], {}));
  }
  for (auto& total : other_totals_) {
    if (total.entry != 0) draft_.sketches.push_back(std::exchange(total, {}));
  }
  repeats_.clear();
  return draft_;
}

}  // namespace repro::record
