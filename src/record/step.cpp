#include "record/step.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <exception>
#include <numeric>
#include <utility>

#include "common/secrets.hpp"
#include "digest/mix.hpp"
#include "log/redaction.hpp"

namespace repro::record {
namespace {

using digest::fold;
using digest::hash_text;
using log::Kind;

// A program that never updates must not grow without bound. Further entries are folded into one for each channel.
constexpr std::size_t most_entries = 1 << 19;
constexpr std::size_t most_waiting = 1 << 15;
constexpr std::size_t most_sketches = 1 << 16;
constexpr std::size_t longest_text = 4096;
// With fewer values, one of a sketch's eight sums is a single value.
constexpr std::int64_t fewest_sketched_inputs = 16;
constexpr std::int64_t generator_state_interval = 1024;

log::Key make_key(Channel channel, Kind kind, std::string_view name, Role role) {
  log::Key key;
  key.channel = channel;
  key.kind = kind;
  key.lead = role == Role::lead;
  key.frozen = role == Role::frozen || role == Role::frozen_final;
  key.name = name.substr(0, longest_text);
  return key;
}

digest::Summary summarize(const Tensor& tensor, const digest::Extras& extras) {
  digest::Hasher hasher(tensor.dtype, tensor.shape, extras);
  tensor.feed(hasher);
  auto summary = hasher.finish();
  if (tensor.structure != 0) {
    summary.digest = fold(summary.digest, tensor.structure);
    summary.value.reset();
  }
  return summary;
}

void hash_on_host(const Tensor& tensor, const digest::Extras& extras, Measured& measured) {
  try {
    measured.summary = summarize(tensor, extras);
  } catch (const std::exception& error) {
    measured.problem = error.what();
  }
}

std::optional<std::int64_t> as_count(const digest::DType& dtype, std::uint64_t bits) {
  const auto number = digest::as_number(dtype, bits);
  return number && std::abs(*number) < 0x1p62 && *number == std::floor(*number)
             ? std::optional(static_cast<std::int64_t>(*number))
             : std::nullopt;
}

std::optional<std::int64_t> as_count(const Measured& tensor) {
  const auto dtype = tensor.role == Role::count ? digest::find_dtype(tensor.dtype) : std::nullopt;
  return dtype && tensor.summary.value ? as_count(*dtype, *tensor.summary.value) : std::nullopt;
}

/// Stands for a tensor among those that a sketch sums up.
std::uint64_t member_of(std::uint64_t sketch_key, std::string_view shape, std::uint64_t structure) {
  return fold(fold(sketch_key, hash_text(shape)), structure);
}

/// Steps 0, 1, 2, 4, 8 and so on, and then at a fixed interval.
bool keeps_whole_state(std::int64_t step) {
  return step % generator_state_interval == 0 || std::has_single_bit(static_cast<std::uint64_t>(step));
}

}  // namespace

std::string join_numbers(digest::Shape numbers) { return fmt::format("{}", fmt::join(numbers, ",")); }

std::string describe_strides(digest::Shape shape, digest::Shape strides) {
  std::int64_t expected = 1;
  for (std::size_t i = shape.size(); i-- > 0; expected *= shape[i]) {
    if (shape[i] > 1 && strides[i] != expected) return "strides " + join_numbers(strides);
  }
  return {};
}

Tensor host_tensor(const digest::DType& dtype, const void* data, digest::Shape shape, digest::Shape strides) {
  return {dtype, {shape.begin(), shape.end()}, describe_strides(shape, strides), 0, [=](digest::Hasher& hasher) {
            hasher.add(data, shape, strides);
          }};
}

std::size_t Contiguous::size() const {
  return std::reduce(shape.begin(), shape.end(), dtype->size, std::multiplies<>());
}

Tensor host_tensor(const Contiguous& tensor) {
  const std::span values(static_cast<const std::byte*>(tensor.data), tensor.size());
  return {*tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}, {}, 0, [=](digest::Hasher& hasher) {
            hasher.add(values);
          }};
}

std::uint64_t digest_of(const Tensor& tensor) { return summarize(tensor, {}).digest; }

void Step::add(const log::Key& key, std::uint64_t value) {
  if (!key.lead && !history_->selection.takes(key.channel, key.name)) return;
  if (log::is_bulky(key.channel)) {
    store(key, value);
    return;
  }
  const log::Redacted redacted(key);
  store(redacted.key, redacted.rule.apply(key, value));
}

void Step::store(const log::Key& key, std::uint64_t value) {
  if (!key.lead) given_ |= 1U << static_cast<unsigned>(key.channel);
  if (history_->defers) {
    wait(Waiting{key,
                 {std::string(key.name), std::string(key.dtype), std::string(key.shape), std::string(key.layout),
                  std::string(key.text)},
                 value});
  } else if (draft_.entries.size() < most_entries || key.kind == Kind::drawn || key.channel == Channel::environment) {
    history_->writer.add(draft_, key, value);
  } else if (!key.lead) {
    auto& overflow = overflow_[static_cast<std::size_t>(key.channel)];
    overflow.digest = fold(fold(overflow.digest, log::identity_of(key)), value);
    overflow.unhashed = overflow.unhashed || key.kind == Kind::unhashed;
  }
}

/// Returns whether the weight is new or has changed.
bool Step::note_weight(std::uint64_t name_hash, std::uint64_t digest) {
  const auto term = fold(name_hash, digest);
  const auto previous = std::exchange(history_->weights[name_hash], term);
  history_->weights_sum += term - previous;
  draft_.commit.weights = history_->weights_sum;
  return term != previous;
}

void Step::tensor(Channel channel, std::string_view name, const Tensor& tensor, Role role) {
  if (!history_->selection.takes(channel, name)) return;
  digest::Extras extras;
  auto measured = describe(channel, name, tensor, role, extras);
  if (tensor.place) measured.ticket = devices_.add(*tensor.place, tensor.dtype, tensor.shape, extras);
  if (measured.ticket) {
    history_->defers = true;
  } else {
    hash_on_host(tensor, extras, measured);
  }
  add(measured);
}

void Step::describe(Slot& slot, const Contiguous& tensor, Role role) {
  slot.role = role;
  slot.dtype = tensor.dtype;
  slot.shape.assign(tensor.shape.begin(), tensor.shape.end());
  slot.log_id = history_->log_id;
  slot.size = tensor.size();
  slot.name_hash = hash_text(slot.name);
  const auto shape = join_numbers(tensor.shape);
  slot.members = member_of(slot.name_hash, shape, 0);
  const bool is_value = slot.size == tensor.dtype->size && slot.size <= sizeof(std::uint64_t);
  auto key = make_key(slot.channel, is_value ? Kind::value : Kind::digest, slot.name, role);
  key.dtype = role == Role::count ? digest::int64.name : tensor.dtype->name;
  key.shape = role == Role::count ? "" : std::string_view(shape);
  slot.key = history_->writer.store(key);
}

void Step::tensor(Slot& slot, const Contiguous& tensor, Role role) {
  std::optional<std::int64_t> count;
  if (std::uint64_t bits = 0; role == Role::count && tensor.shape.empty() && tensor.dtype->size <= sizeof bits) {
    std::memcpy(&bits, tensor.data, tensor.dtype->size);
    count = as_count(*tensor.dtype, bits);
  }
  if ((role != Role::compared && !count) || history_->defers || draft_.entries.size() >= most_entries) {
    this->tensor(slot.channel, slot.name, host_tensor(tensor), role);
    return;
  }
  if (slot.dtype != tensor.dtype || slot.role != role || slot.log_id != history_->log_id ||
      !std::ranges::equal(slot.shape, tensor.shape))
    describe(slot, tensor, role);
  given_ |= 1U << static_cast<unsigned>(slot.channel);
  if (count) {
    log::Writer::add(draft_, slot.key, static_cast<std::uint64_t>(*count));
    return;
  }
  digest::Hasher hasher(*tensor.dtype, tensor.shape, {digest::mix(slot.name_hash), false, has(Channel::gradient)});
  hasher.add({static_cast<const std::byte*>(tensor.data), slot.size});
  const auto summary = hasher.finish();
  if (slot.channel == Channel::weight) note_weight(slot.name_hash, summary.digest);
  log::Writer::add(draft_, slot.key, summary.value.value_or(summary.digest));
  add_sketch(slot.channel, role, slot.name_hash, slot.members, summary);
  if (summary.sketch && summary.sketch->non_finite > 0)
    add(make_key(slot.channel, Kind::non_finite, slot.name, Role::lead), summary.sketch->non_finite);
}

Measured Step::measure(Channel channel, std::string_view name, const Tensor& tensor, Role role) {
  digest::Extras extras;
  auto measured = describe(channel, name, tensor, role, extras);
  hash_on_host(tensor, extras, measured);
  return measured;
}

void Step::wait(std::variant<Waiting, Measured> entry) {
  waiting_.push_back(std::move(entry));
  if (waiting_.size() >= most_waiting) settle();
}

void Step::settle() {
  if (waiting_.empty()) return;
  const auto summaries = std::exchange(devices_, {}).collect();
  const bool defers = std::exchange(history_->defers, false);
  for (auto& entry : std::exchange(waiting_, {})) {
    if (auto* tensor = std::get_if<Measured>(&entry)) {
      if (tensor->ticket) tensor->summary = summaries.at(tensor->ticket->device).at(tensor->ticket->index);
      add(*tensor);
      continue;
    }
    auto& [key, texts, value] = std::get<Waiting>(entry);
    std::tie(key.name, key.dtype, key.shape, key.layout, key.text) =
        std::tie(texts[0], texts[1], texts[2], texts[3], texts[4]);
    store(key, value);
  }
  history_->defers = defers;
}

Measured Step::describe(Channel channel, std::string_view name, const Tensor& tensor, Role role,
                        digest::Extras& extras) {
  // Signs are keyed by name and repeat, so that the sketches of a channel's tensors add up.
  auto sketch_key = hash_text(name);
  if (!log::is_bulky(channel) && draft_.entries.size() < most_entries) {
    sketch_key += repeats_[fold(sketch_key, static_cast<std::uint64_t>(channel))]++;
  }
  extras.samples = channel == Channel::batch && tensor.structure == 0;
  // The backward pass and the optimizer have used the threads on these very tensors, so we never start a pool.
  extras.in_parallel =
      role == Role::compared && log::is_bulky(channel) && (channel == Channel::gradient || has(Channel::gradient));
  if (role == Role::compared || (history_->options.full_detail && role != Role::count))
    extras.sketch_key = digest::mix(sketch_key);

  Measured result{channel,      role, std::string(name), std::string(tensor.dtype.name), join_numbers(tensor.shape),
                  tensor.layout};
  result.sketch_shows_data = channel == Channel::batch && !history_->options.full_detail &&
                             std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies()) <
                                 fewest_sketched_inputs;
  result.members = member_of(sketch_key, result.shape, tensor.structure);
  return result;
}

void Step::add(const Measured& tensor) {
  const auto& [channel, role, name, dtype, shape, layout, summary, members, problem, ticket, sketch_shows_data] =
      tensor;
  if (history_->defers) {
    given_ |= 1U << static_cast<unsigned>(channel);
    wait(tensor);
    return;
  }
  if (const auto count = as_count(tensor)) {
    integer(channel, name, *count);
    return;
  }
  if (problem) {
    unhashed(channel, name, *problem);
    return;
  }
  if (channel == Channel::weight) {
    const bool changed = note_weight(hash_text(name), summary.digest);
    if (role == Role::frozen && !changed && !history_->options.full_detail) return;
  }
  auto key = make_key(channel, summary.value ? Kind::value : Kind::digest, name, role);
  key.dtype = dtype;
  key.shape = shape;
  key.layout = layout;
  add(key, summary.value.value_or(summary.digest));
  if (!sketch_shows_data) add_sketch(channel, role, hash_text(name), members, summary);
  if (summary.sketch && summary.sketch->non_finite > 0)
    add(make_key(channel, Kind::non_finite, name, Role::lead), summary.sketch->non_finite);
  if (summary.samples) add(make_key(channel, Kind::samples, name, Role::lead), *summary.samples);
}

void Step::add_sketch(Channel channel, Role role, std::uint64_t name_hash, std::uint64_t members,
                      const digest::Summary& summary) {
  if (!summary.sketch) return;
  const auto& sketch = *summary.sketch;
  const auto index = static_cast<std::uint32_t>(channel);
  // Inputs and the user's own tensors are few and unrelated, and in a total, one large mask would hide the others.
  bool own_sketch = history_->options.full_detail || log::is_optional(channel) || channel == Channel::batch;
  bool rests = false;
  if (channel == Channel::buffer) {
    const auto [last, is_new] = history_->buffers.try_emplace(name_hash);
    rests = std::exchange(last->second, summary.digest) == summary.digest;
    own_sketch = own_sketch || is_new;
  }
  if (own_sketch && draft_.sketches.size() < most_sketches && draft_.entries.size() < most_entries) {
    draft_.sketches.push_back({sketch, members, static_cast<std::uint32_t>(draft_.entries.size() - 1), index});
  }
  if (role != Role::compared || !log::is_bulky(channel)) return;
  const digest::PlainArithmetic guard;
  auto& total = rests ? resting_buffers_ : totals_[index];
  total.sketch += sketch;
  total.members += members;
  total.entry = rests ? log::resting_buffers : log::whole_channel;
  total.channel = index;
}

void Step::scalar(Channel channel, std::string_view name, const digest::DType& dtype, std::uint64_t bits, Role role) {
  auto key = make_key(channel, Kind::value, name, role);
  key.dtype = dtype.name;
  add(key, bits);
}

void Step::real(Channel channel, std::string_view name, double value, Role role) {
  scalar(channel, name, digest::float64, std::bit_cast<std::uint64_t>(value), role);
  if (!std::isfinite(value) && log::is_result(channel) && history_->selection.takes(channel, name))
    add(make_key(channel, Kind::non_finite, name, Role::lead), 1);
}

void Step::integer(Channel channel, std::string_view name, std::int64_t value, Role role) {
  scalar(channel, name, digest::int64, static_cast<std::uint64_t>(value), role);
}

void Step::boolean(Channel channel, std::string_view name, bool value, Role role) {
  scalar(channel, name, digest::boolean, value ? 1 : 0, role);
}

void Step::text(Channel channel, std::string_view name, std::string_view value, Role role) {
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
  auto key = make_key(channel, Kind::unhashed, name, Role::compared);
  key.text = reason.substr(0, std::min(reason.find('\n'), longest_text));
  add(key, 0);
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
                                   {"source", &call.source}}) {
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
      if (!summary || !summary->sketch || summary->value) continue;
      draft_.sketches.push_back({*summary->sketch, hash_text(value.shape),
                                 static_cast<std::uint32_t>(draft_.entries.size() - 1),
                                 static_cast<std::uint32_t>(Channel::op)});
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
  for (std::size_t i = 0; i < log::compared_channels; ++i) {
    if (const auto [digest, unhashed] = std::exchange(overflow_[i], {}); digest != 0) {
      const auto kind = unhashed ? Kind::unhashed : Kind::digest;
      history_->writer.add(draft_, make_key(static_cast<Channel>(i), kind, log::further_entries, Role::compared),
                           digest);
    }
    if (totals_[i].entry == log::whole_channel) draft_.sketches.push_back(std::exchange(totals_[i], {}));
  }
  if (resting_buffers_.entry != 0) draft_.sketches.push_back(std::exchange(resting_buffers_, {}));
  repeats_.clear();
  return draft_;
}

}  // namespace repro::record
