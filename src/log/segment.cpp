#include "log/segment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "digest/digest.hpp"
#include "digest/mix.hpp"
#include "log/table.hpp"
#include "repro/error.hpp"

namespace repro::log {
namespace {

constexpr std::uint64_t commits_per_read = 128;

bool describes_previous(const Entry& entry) { return entry.key->kind > Kind::unhashed; }

bool may_stand_at(RecordKind kind, std::uint64_t index) {
  if (index < 2) return kind == (index == 0 ? RecordKind::header : RecordKind::start);
  return kind >= RecordKind::step && kind <= RecordKind::end_failed;
}

bool grows_within(std::uint64_t from, std::uint64_t to, std::uint64_t most_added, std::uint64_t size) {
  return from <= to && to - from <= most_added && to <= size;
}

template <typename Range, typename Predicate>
auto* find_or_null(const Range& range, Predicate predicate) {
  const auto found = std::ranges::find_if(range, predicate);
  return found == range.end() ? nullptr : &*found;
}

}  // namespace

void throw_damaged(const std::filesystem::path& file, std::string_view cause) {
  throw Error(fmt::format("{} is damaged or cut short ({}). Copy it again from where it was recorded, or record again.",
                          file.string(), cause));
}

std::string Entry::label() const {
  return repeat == 0 ? std::string(key->name) : fmt::format("{}#{}", key->name, repeat + 1);
}

const Entry* Record::detail(const Entry& entry, Kind kind) const {
  for (const auto* next = &entry + 1; next != entries.data() + entries.size() && describes_previous(*next); ++next) {
    if (next->key->kind == kind) return next;
  }
  return nullptr;
}

const Entry* Record::lead(Channel channel, std::string_view name) const {
  return find_or_null(entries, [&](const Entry& entry) {
    return entry.key->lead && entry.key->channel == channel && entry.key->name == name;
  });
}

const SketchRow* Record::sketch(Channel channel, std::uint32_t total) const {
  return find_or_null(sketches, [&](const SketchRow& row) {
    return row.entry == total && row.channel == static_cast<std::uint32_t>(channel);
  });
}

const SketchRow* Record::sketch(const Entry& entry) const {
  return find_or_null(sketches, [&](const SketchRow& row) { return row.entry == &entry - entries.data(); });
}

Segment::Segment(std::filesystem::path file, std::unique_ptr<Tables> tables, const Progress& progress)
    : file_(std::move(file)), tables_(std::move(tables)) {
  scan(progress);
  if (header_.empty()) throw_damaged(file_, "a stream has no header");
}

Segment::~Segment() = default;

void Segment::scan(const Progress& progress) {
  const auto size = tables_->commits.size();
  CommitRow previous{};
  for (std::uint64_t index = 0; index < size; ++index) {
    const auto step = static_cast<std::int64_t>(index) - 1;
    const auto row = stored_commit(step);
    if (has_end_record() || !accept(row, previous, index)) {
      ending_ = Ending::damaged;
      return;
    }
    if (row.kind == RecordKind::end_ok) ending_ = Ending::ok;
    if (row.kind == RecordKind::end_failed) ending_ = Ending::failed;
    if (!has_end_record()) last_step_ = step;
    if (index == 0 || (row.flags & has_notes)) take_notes(step);
    if (progress && index % commits_per_read == 0) {
      progress("reading", static_cast<double>(index) / static_cast<double>(size));
    }
    previous = row;
  }
}

// A truncated file reads as zeros with no error, so only the checksums can tell.
bool Segment::accept(const CommitRow& row, const CommitRow& previous, std::uint64_t index) {
  return may_stand_at(row.kind, index) && row.optimizer_step >= -most_steps && row.optimizer_step <= most_steps &&
         row.checksum == checksum_of(row, previous.checksum) &&
         grows_within(previous.entries_end, row.entries_end, most_entries_per_record, tables_->entries.size()) &&
         grows_within(previous.sketches_end, row.sketches_end, most_entries_per_record, tables_->sketches.size()) &&
         grows_within(previous.keys_end, row.keys_end, most_keys - previous.keys_end, tables_->keys.size()) &&
         grows_within(previous.text_end, row.text_end, most_text_bytes - previous.text_end, tables_->text.size()) &&
         (row.keys_end == previous.keys_end ? row.text_end == previous.text_end : load_keys(row, previous));
}

bool Segment::load_keys(const CommitRow& row, const CommitRow& previous) {
  std::vector<KeyRow> rows;
  std::vector<char> bytes;
  try {
    rows = tables_->keys.read(previous.keys_end, row.keys_end);
    bytes = tables_->text.read(previous.text_end, row.text_end);
  } catch (const Error& error) {
    throw_damaged(file_, error.what());
  }
  std::string_view rest(bytes.data(), bytes.size());
  if (checksum_of(rows, rest) != row.keys_checksum) return false;

  for (const auto& stored : rows) {
    if (stored.channel >= channel_names.size() || stored.kind > static_cast<std::uint8_t>(Kind::non_finite))
      return false;
    bool fits = true;
    const auto take = [&](std::uint32_t size) {
      fits = fits && size <= rest.size();
      const auto part = rest.substr(0, size);
      rest.remove_prefix(part.size());
      return part;
    };
    const Key key{static_cast<Channel>(stored.channel),
                  static_cast<Kind>(stored.kind),
                  stored.lead != 0,
                  stored.frozen != 0,
                  take(stored.name_size),
                  take(stored.dtype_size),
                  take(stored.shape_size),
                  take(stored.layout_size),
                  take(stored.text_size)};
    const bool always_lead = stored.channel >= compared_channels || key.kind > Kind::unhashed;
    if (!fits || (always_lead && !key.lead) || (key.frozen && !is_state(key.channel))) return false;
    add_key(key);
  }
  return true;
}

void Segment::add_key(const Key& stored) {
  const Redacted redacted(stored);
  auto key = redacted.key;
  for (auto* part : {&key.name, &key.dtype, &key.shape, &key.layout, &key.text}) *part = *texts_.emplace(*part).first;
  if (key.kind != stored.kind || key.name != stored.name || key.text != stored.text) {
    if (!redacted.rule.changes_nothing()) redactions_.emplace(keys_.size(), redacted.rule);
    sums_are_stale_ = sums_are_stale_ || (!key.lead && (!redacted.rule.changes_nothing() || key.name != stored.name));
  }
  const auto place = digest::fold(digest::hash_text(key.name), static_cast<std::uint64_t>(key.channel));
  const auto counter = counters_.try_emplace(place + (key.lead ? 1 : 0), 0).first;
  keys_.push_back({key, identity_of(key), place, can_drift(key), &counter->second});
}

std::set<std::string_view> Segment::names_after(std::string_view lead) const {
  std::set<std::string_view> names;
  for (const auto& key : keys_) {
    if (key.lead && key.name.starts_with(lead)) names.insert(key.name.substr(lead.size()));
  }
  return names;
}

void Segment::take_notes(std::int64_t step) {
  for (const auto& entry : record(step).entries) {
    const auto& key = *entry.key;
    if (key.channel == Channel::header) header_[std::string(key.name)] = key.text;
    if (key.channel == Channel::environment) changes_.push_back({step, key.name, key.text});
    if (key.kind == Kind::drawn) drawn_.insert(key.name);
  }
}

std::string Segment::header(std::string_view key) const {
  const auto found = header_.find(key);
  return found == header_.end() ? std::string() : found->second;
}

std::int64_t Segment::header_number(std::string_view key) const {
  const auto text = header(key);
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

CommitRow Segment::commit(std::int64_t step) const {
  return sums_are_stale_ ? record(step).commit : stored_commit(step);
}

CommitRow Segment::stored_commit(std::int64_t step) const {
  const auto index = static_cast<std::uint64_t>(step + 1);
  if (index - cached_from_ >= cached_.size()) {
    // One row more at the front, since a record starts where the one before it ends.
    const auto block = index / commits_per_read * commits_per_read;
    const auto from = block == 0 ? 0 : block - 1;
    try {
      cached_ = tables_->commits.read(from, std::min(block + commits_per_read, tables_->commits.size()));
    } catch (const Error& error) {
      throw_damaged(file_, error.what());
    }
    cached_from_ = from;
  }
  return cached_.at(index - cached_from_);
}

Record Segment::record(std::int64_t step) const {
  Record result;
  result.commit = stored_commit(step);
  const auto previous = step < 0 ? CommitRow{} : stored_commit(step - 1);
  std::vector<EntryRow> rows;
  try {
    rows = tables_->entries.read(previous.entries_end, result.commit.entries_end);
    result.sketches = tables_->sketches.read(previous.sketches_end, result.commit.sketches_end);
  } catch (const Error& error) {
    throw_damaged(file_, error.what());
  }
  if (checksum_of(rows, result.sketches) != result.commit.entries_checksum) {
    throw_damaged(file_, fmt::format("the entries of step {} fail their checksum", result.commit.step));
  }

  result.entries.reserve(rows.size());
  for (const auto row : rows) {
    if (row.key >= result.commit.keys_end) throw_damaged(file_, "an entry has no key");
    const auto rule = redactions_.find(row.key);
    const auto value = rule == redactions_.end() ? row.value : rule->second.apply(keys_[row.key], row.value);
    result.entries.push_back({&keys_[row.key], value, 0, static_cast<std::uint32_t>(result.entries.size())});
    *keys_[row.key].counter = 0;
  }
  if (sums_are_stale_) result.commit.summary = result.commit.exact = result.commit.batch = 0;
  for (auto& entry : result.entries) {
    if (!describes_previous(entry)) entry.repeat = (*entry.key->counter)++;
    if (sums_are_stale_) sum_up(result.commit, *entry.key, entry.key->identity, entry.key->can_drift, entry.value);
  }
  return result;
}

Properties Segment::environment_at(std::int64_t step) const {
  Properties environment;
  for (const auto& change : changes_) {
    if (change.step <= step) environment[std::string(change.key)] = change.value;
  }
  return environment;
}

}  // namespace repro::log
