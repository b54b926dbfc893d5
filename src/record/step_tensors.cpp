// The part of a step that hashes tensors, and keeps their sketches.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <exception>
#include <numeric>
#include <utility>

#include "digest/device.hpp"
#include "digest/mix.hpp"
#include "log/redaction.hpp"
#include "record/step.hpp"

namespace repro::record {
namespace {

using digest::fold;
using digest::hash_text;
using log::Kind;

constexpr std::size_t most_sketches = 1 << 16;
// With fewer values, one of a sketch's eight sums is a single value.
constexpr std::int64_t fewest_sketched_inputs = 16;
constexpr std::int64_t steps_with_placed_shards = 8;
constexpr std::int64_t most_bytes_placed = 1 << 30;

std::optional<std::int64_t> as_count(std::optional<double> number) {
  return number && std::abs(*number) < 0x1p62 && *number == std::floor(*number)
             ? std::optional(static_cast<std::int64_t>(*number))
             : std::nullopt;
}

/// Stands for a tensor among those that a sketch sums up.
std::uint64_t member_of(std::uint64_t sketch_key, std::string_view shape, std::uint64_t structure) {
  return fold(fold(sketch_key, hash_text(shape)), structure);
}

}  // namespace

/// Returns whether the weight is new or has changed.
bool Step::note_weight(std::uint64_t& last_term, std::uint64_t name_hash, std::uint64_t digest) {
  const auto term = fold(name_hash, digest);
  const auto previous = std::exchange(last_term, term);
  history_->weights_sum += term - previous;
  draft_.commit.weights = history_->weights_sum;
  return term != previous;
}

std::optional<double> Measured::number() const {
  const auto type = digest::find_dtype(dtype);
  const auto bits = result().value;
  return type && bits ? digest::as_number(*type, *bits) : std::nullopt;
}

void Step::start_hashing(const Tensor& tensor, const digest::Extras& extras, Measured& measured) {
  if (const auto& place = tensor.place) {
    measured.ticket = devices_.add(
        {&tensor.dtype, tensor.shape, place->strides, place->data, place->device, place->stream}, extras, place->owner);
    history_->defers = history_->defers || measured.ticket;
    if (measured.ticket) return;
  }
  const auto start = std::chrono::steady_clock::now();
  try {
    measured.summary = summarize(tensor, extras);
  } catch (const std::exception& error) {
    measured.problem = error.what();
  }
  if (!tensor.is_on_gpu || measured.problem) return;
  if (const auto bytes = Contiguous{&tensor.dtype, tensor.shape, nullptr}.size(); bytes > 0)
    devices_.warn_of_copy(measured.name, bytes, std::chrono::steady_clock::now() - start);
}

void Step::tensor(Channel channel, std::string_view name, const Tensor& tensor, Role role) {
  if (!history_->selection.takes(channel, name)) return;
  digest::Extras extras;
  auto measured = describe(channel, name, tensor, role, extras);
  try {
    start_hashing(tensor, extras, measured);
  } catch (const digest::StreamIsCaptured&) {
    // The replays will call no hook. That loses a forward's values, but an update would go unseen.
    if (log::is_bulky(channel) && !(marks & log::mark::apart)) throw;
    const auto own_marks = std::exchange(marks, 0);
    text(Channel::setting, log::captured_lead, "", Role::lead);
    marks = own_marks;
    return;
  }
  add(measured);
}

Measured Step::measure(Channel channel, std::string_view name, const Tensor& tensor, Role role) {
  digest::Extras extras;
  auto measured = describe(channel, name, tensor, role, extras);
  try {
    start_hashing(tensor, extras, measured);
  } catch (const digest::StreamIsCaptured&) {
    measured.problem = "a CUDA graph was being captured";
  }
  devices_.launch();
  return measured;
}

bool Step::is_described(const Slot& slot, const digest::DType* dtype, digest::Shape shape, Role role) const {
  return slot.dtype == dtype && slot.role == role && slot.log_id == history_->log_id && slot.shape == shape;
}

void Step::describe(Slot& slot, const Contiguous& tensor, std::string_view layout, Role role) {
  slot.role = role;
  slot.dtype = tensor.dtype;
  slot.shape = Dimensions(tensor.shape);
  slot.form = 0;
  slot.log_id = history_->log_id;
  slot.size = tensor.size();
  slot.name_hash = hash_text(slot.name);
  if (slot.channel == Channel::weight) slot.weight_term = &history_->weights[slot.name_hash];
  const auto shape = join_numbers(tensor.shape);
  slot.members = member_of(slot.name_hash, shape, 0);
  const bool is_value = slot.size == tensor.dtype->size && slot.size <= sizeof(std::uint64_t);
  auto key = make_key(slot.channel, is_value ? Kind::value : Kind::digest, slot.name, role);
  key.marks = slot.marks;
  key.dtype = role == Role::count ? digest::int64.name : tensor.dtype->name;
  key.shape = role == Role::count ? "" : std::string_view(shape);
  key.layout = role == Role::count ? "" : layout;
  slot.stored = history_->writer.store(key);
}

template <typename Name>
void Step::add(const SlotKey& key, Name name, const digest::Summary& summary, const digest::PlainArithmetic& guard) {
  if (key.role == Role::count) {
    if (const auto count = as_count(digest::as_number(*key.dtype, summary.value.value_or(0)))) {
      log::Writer::add(draft_, key.stored, static_cast<std::uint64_t>(*count));
    } else {
      add(Measured{key.channel, key.role, name(), std::string(key.dtype->name), "", "", summary});
    }
    return;
  }
  if (key.channel == Channel::weight) note_weight(*key.weight_term, key.name_hash, summary.digest);
  log::Writer::add(draft_, key.stored, summary.value.value_or(summary.digest));
  add_sketch(key.channel, key.role, key.name_hash, key.members, summary, guard);
  if (summary.sketch && summary.sketch->non_finite > 0)
    add(make_key(key.channel, Kind::non_finite, name(), Role::lead), summary.sketch->non_finite);
}

void Step::tensor(Slot& slot, const Contiguous& tensor, Role role) {
  std::optional<std::int64_t> count;
  if (std::uint64_t bits = 0; role == Role::count && tensor.shape.empty() && tensor.dtype->size <= sizeof bits) {
    std::memcpy(&bits, tensor.data, tensor.dtype->size);
    count = as_count(digest::as_number(*tensor.dtype, bits));
  }
  if ((!count && (role != Role::compared || history_->defers)) || marks != 0 || draft_.entries.size() >= most_entries) {
    const Marked marked(*this, slot.marks);
    this->tensor(slot.channel, slot.name, host_tensor(tensor), role);
    return;
  }
  if (!is_described(slot, tensor.dtype, tensor.shape, role) || slot.form != 0) describe(slot, tensor, "", role);
  given_ |= 1U << static_cast<unsigned>(slot.channel);
  if (count) {
    const auto value = static_cast<std::uint64_t>(*count);
    history_->defers ? wait(std::pair(slot.stored, value)) : log::Writer::add(draft_, slot.stored, value);
    return;
  }
  __builtin_prefetch(slot.weight_term);
  digest::Hasher hasher(*tensor.dtype, tensor.shape, {digest::mix(slot.name_hash), false, has(Channel::gradient)});
  hasher.add({static_cast<const std::byte*>(tensor.data), slot.size});
  const digest::PlainArithmetic guard;
  add(slot, [&] { return slot.name; }, hasher.finish(guard), guard);
}

bool Step::tensor(Slot& slot, const OnDevice& tensor, Role role) {
  const bool is_count = role == Role::count && tensor.shape.empty();
  const bool is_plain = (role == Role::compared || is_count) && marks == 0;
  const bool is_moved_weight = role == Role::frozen && marks == log::mark::apart && slot.marks == marks;
  if (!(is_plain || is_moved_weight) || draft_.entries.size() >= most_entries) return false;
  if (!is_described(slot, tensor.dtype, tensor.shape, role) || slot.form == 0 || slot.strides != tensor.strides) {
    static std::atomic<std::uint64_t> forms = 0;
    describe(slot, {tensor.dtype, tensor.shape, nullptr}, layout_of(tensor), role);
    slot.strides = Dimensions(tensor.strides);
    slot.form = ++forms;
    history_->late_names.try_emplace(slot.name_hash, slot.name);
  }
  const auto place =
      devices_.add_again(tensor, {is_count ? std::nullopt : std::optional(digest::mix(slot.name_hash))}, slot.form);
  if (!place) return false;
  history_->defers = true;
  note_given(slot.channel);
  wait(Awaited{slot, *place});
  return true;
}

void Step::add(const Awaited& tensor, const digest::PlainArithmetic& guard) {
  const auto& key = tensor.key;
  const auto& summary = tensor.place.summary();
  const bool is_moved_weight = key.role == Role::frozen;
  if (is_moved_weight && *key.weight_term == fold(key.name_hash, summary.digest)) return;
  const Marked marked(*this, is_moved_weight ? log::mark::apart : 0);
  add(key, [&] { return history_->late_names.at(key.name_hash); }, summary, guard);
}

Measured Step::describe(Channel channel, std::string_view name, const Tensor& tensor, Role role,
                        digest::Extras& extras) {
  const bool is_apart = marks & log::mark::apart;
  const bool is_kept = is_apart && log::is_state(channel);
  // Signs are keyed by name and repeat, so that the sketches of a channel's tensors add up. Another run may call
  // another model otherwise, or make other calls.
  auto sketch_key = hash_text(marks & log::mark::other_model ? name.substr(name.find('/') + 1) : name);
  const bool is_data =
      channel == Channel::batch || (is_apart && channel == Channel::output && !name.starts_with("output"));
  if (!log::is_bulky(channel) && !(is_apart && is_data) && draft_.entries.size() < most_entries) {
    sketch_key += repeats_[fold(sketch_key, static_cast<std::uint64_t>(channel))]++;
  }
  extras.samples = channel == Channel::batch && tensor.structure == 0;
  // The backward pass and the optimizer have used the threads on such tensors, so we never start a pool.
  extras.in_parallel = is_kept ? history_->steps > 0
                               : role == Role::compared && log::is_bulky(channel) &&
                                     (channel == Channel::gradient || has(Channel::gradient));
  if (role == Role::compared || is_kept || (history_->options.full_detail && role != Role::count))
    extras.sketch_key = digest::mix(sketch_key);

  Measured result{channel,      role, std::string(name), std::string(tensor.dtype.name), join_numbers(tensor.shape),
                  tensor.layout};
  result.marks = marks;
  result.sketch_shows_data = (is_data || log::is_attribute(make_key(channel, Kind::digest, name, role))) &&
                             !history_->options.full_detail &&
                             std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies()) <
                                 fewest_sketched_inputs;
  result.members = member_of(sketch_key, result.shape, tensor.structure);
  if (tensor.placement && role == Role::compared && log::is_bulky(channel))
    result.in_place = sketch_in_place(tensor, sketch_key);
  return result;
}

/// It costs as much as the whole tensor would, on the host, and two layouts can be compared only at their start.
std::optional<log::SketchRow> Step::sketch_in_place(const Tensor& shard, std::uint64_t sketch_key) try {
  const auto& [whole, counts, is_first] = *shard.placement;
  history_->bytes_placed += std::reduce(whole.shape.begin(), whole.shape.end(),
                                        static_cast<std::int64_t>(whole.dtype.size), std::multiplies());
  if (!history_->options.full_detail &&
      (history_->steps > steps_with_placed_shards || history_->bytes_placed > most_bytes_placed))
    return std::nullopt;
  const auto sketch = counts ? summarize(whole, {digest::mix(sketch_key)}).sketch : std::nullopt;
  return log::SketchRow{sketch.value_or(digest::Sketch()),
                        counts && is_first ? member_of(sketch_key, join_numbers(whole.shape), 0) : 0, 0, 0};
} catch (const std::exception&) {
  return std::nullopt;
}

bool Step::is_news(const Measured& tensor) {
  const auto name = hash_text(tensor.name);
  const auto digest = tensor.result().digest;
  const bool is_apart = tensor.marks & log::mark::apart;
  if (tensor.channel == Channel::weight && !(tensor.marks & log::mark::other_model))
    return note_weight(history_->weights[name], name, digest) || tensor.role != Role::frozen ||
           (history_->options.full_detail && !is_apart);
  if (tensor.channel == Channel::setting && tensor.name.starts_with(log::moved_lead)) {
    const auto last = history_->buffers.find(hash_text(std::string_view(tensor.name).substr(log::moved_lead.size())));
    return last == history_->buffers.end() || last->second != digest;
  }
  if (!is_apart || (tensor.role != Role::frozen && tensor.role != Role::frozen_quiet)) return true;
  const auto [last, is_new] =
      history_->kept.try_emplace(fold(name, static_cast<std::uint64_t>(tensor.channel)), digest);
  return is_new ? tensor.role == Role::frozen : std::exchange(last->second, digest) != digest;
}

void Step::add(const Measured& tensor) {
  const auto& [channel, role, name, dtype, shape, layout, own_summary, members, problem, ticket, sketch_shows_data,
               its_marks, in_place] = tensor;
  const Marked marked(*this, its_marks);
  if (history_->defers) {
    note_given(channel);
    wait(std::make_shared<Measured>(tensor));
    return;
  }
  const auto& summary = tensor.result();
  if (const auto count = role == Role::count ? as_count(tensor.number()) : std::nullopt) {
    integer(channel, name, *count);
    return;
  }
  if (const auto number = role == Role::real || role == Role::flag ? tensor.number() : std::nullopt) {
    if (role == Role::real) real(channel, name, *number);
    if (role == Role::flag && *number != 0) boolean(channel, name, true);
    return;
  }
  if (problem) {
    unhashed(channel, name, *problem);
    return;
  }
  if (!is_news(tensor)) return;
  auto key = make_key(channel, summary.value ? Kind::value : Kind::digest, name, role);
  key.dtype = dtype;
  key.shape = shape;
  key.layout = layout;
  add(key, summary.value.value_or(summary.digest));
  if (!sketch_shows_data)
    add_sketch(channel, role, hash_text(name), members, summary, digest::PlainArithmetic(),
               layout.starts_with("shard") ? &tensor : nullptr);
  if (summary.sketch && summary.sketch->non_finite > 0)
    add(make_key(channel, Kind::non_finite, name, Role::lead), summary.sketch->non_finite);
  if (summary.samples) add(make_key(channel, Kind::samples, name, Role::lead), *summary.samples);
}

void Step::add_sketch(Channel channel, Role role, std::uint64_t name_hash, std::uint64_t members,
                      const digest::Summary& summary, const digest::PlainArithmetic& /*guard*/, const Measured* shard) {
  if (!summary.sketch) return;
  const auto& sketch = *summary.sketch;
  const auto index = static_cast<std::uint32_t>(channel);
  // Inputs and the user's own tensors are few and unrelated, and in a total, one large mask would hide the others.
  bool own_sketch = history_->options.full_detail || log::is_optional(channel) || channel == Channel::batch;
  const bool is_kept = (marks & log::mark::apart) && log::is_state(channel) && role != Role::compared;
  bool rests = false;
  if (channel == Channel::buffer && !is_kept) {
    const auto [last, is_new] = history_->buffers.try_emplace(name_hash);
    rests = std::exchange(last->second, summary.digest) == summary.digest;
    own_sketch = own_sketch || is_new;
  }
  if (own_sketch && draft_.sketches.size() < most_sketches && draft_.entries.size() < most_entries) {
    draft_.sketches.push_back({sketch, members, static_cast<std::uint32_t>(draft_.entries.size() - 1), index});
  }
  if ((role != Role::compared && !is_kept) || !log::is_bulky(channel)) return;
  if (shard && !rests && !is_kept) {
    auto& [as_they_are, in_place] = shards_[index];
    as_they_are.sketch += sketch;
    as_they_are.members += members;
    if (!shard->in_place) in_place.reset();
    if (!in_place || !shard->in_place) return;
    in_place->sketch += shard->in_place->sketch;
    in_place->members += shard->in_place->members;
    return;
  }
  auto& total = rests ? other_totals_[0] : is_kept ? other_totals_[channel == Channel::weight ? 1 : 2] : totals_[index];
  total.sketch += sketch;
  total.members += members;
  total.entry = rests ? log::resting_buffers : is_kept ? log::kept_state : log::whole_channel;
  total.channel = index;
}

}  // namespace repro::record
