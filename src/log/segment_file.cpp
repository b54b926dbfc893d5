#include "log/segment_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "log/table.hpp"
#include "repro/error.hpp"

namespace repro::log {
namespace {

constexpr std::uint64_t commits_per_read = 128;

/// A run may have thousands of segments, so only the commits that were read last are kept.
std::shared_ptr<const std::vector<CommitRow>> keep_for_a_while(std::vector<CommitRow> rows) {
  thread_local std::array<std::shared_ptr<const std::vector<CommitRow>>, 32> kept;
  thread_local std::size_t count = 0;
  return kept.at(count++ % kept.size()) = std::make_shared<const std::vector<CommitRow>>(std::move(rows));
}

bool may_stand_at(RecordKind kind, std::uint64_t index) {
  if (index < 2) return kind == (index == 0 ? RecordKind::header : RecordKind::start);
  return kind >= RecordKind::step && kind <= RecordKind::end_failed;
}

bool grows_within(std::uint64_t from, std::uint64_t to, std::uint64_t most_added, std::uint64_t size) {
  return from <= to && to - from <= most_added && to <= size;
}

}  // namespace

void throw_damaged(const std::filesystem::path& file, std::string_view cause) {
  throw Error(fmt::format("{} is damaged or cut short ({}). Copy it again from where it was recorded, or record again.",
                          file.string(), cause));
}

SegmentFile::SegmentFile(std::filesystem::path file, std::unique_ptr<Tables> tables, std::shared_ptr<KeyPool> pool,
                         const Progress& progress)
    : file_(std::move(file)), tables_(std::move(tables)) {
  pool_ = std::move(pool);
  scan(progress);
  keys_.close(*pool_);
  changes_.shrink_to_fit();
  if (header_.empty()) throw_damaged(file_, "a stream has no header");
}

SegmentFile::~SegmentFile() = default;

void SegmentFile::scan(const Progress& progress) {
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
bool SegmentFile::accept(const CommitRow& row, const CommitRow& previous, std::uint64_t index) {
  return may_stand_at(row.kind, index) && row.optimizer_step >= -most_steps && row.optimizer_step <= most_steps &&
         row.checksum == checksum_of(row, previous.checksum) &&
         grows_within(previous.entries_end, row.entries_end, most_entries_per_record, tables_->entries.size()) &&
         grows_within(previous.sketches_end, row.sketches_end, most_entries_per_record, tables_->sketches.size()) &&
         grows_within(previous.keys_end, row.keys_end, most_keys - previous.keys_end, tables_->keys.size()) &&
         grows_within(previous.text_end, row.text_end, most_text_bytes - previous.text_end, tables_->text.size()) &&
         (row.keys_end == previous.keys_end ? row.text_end == previous.text_end : load_keys(row, previous));
}

bool SegmentFile::load_keys(const CommitRow& row, const CommitRow& previous) {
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
                  (stored.frozen & 1U) != 0,
                  take(stored.name_size),
                  take(stored.dtype_size),
                  take(stored.shape_size),
                  take(stored.layout_size),
                  take(stored.text_size),
                  static_cast<Marks>(stored.frozen & ~1U)};
    const bool always_lead = stored.channel >= compared_channels || key.kind > Kind::unhashed;
    if (!fits || (always_lead && !key.lead) || (key.frozen && !is_state(key.channel))) return false;
    add_redacted(key);
  }
  return true;
}

void SegmentFile::add_redacted(const Key& stored) {
  const Redacted redacted(stored);
  const auto& key = redacted.key;
  if (key.kind != stored.kind || key.name != stored.name || key.text != stored.text) {
    if (!redacted.rule.changes_nothing()) redactions_.emplace(keys_.size(), redacted.rule);
    sums_are_stale_ = sums_are_stale_ || (!key.lead && (!redacted.rule.changes_nothing() || key.name != stored.name));
  }
  add_key(key);
}

void SegmentFile::take_notes(std::int64_t step) {
  for (const auto& entry : record(step).entries) {
    const auto& key = *entry.key;
    if (key.channel == Channel::header) header_.push_back(&key);
    if (key.channel == Channel::environment) changes_.push_back({step, key.name, key.text});
    if (key.kind == Kind::drawn) drawn_.insert(key.name);
  }
}

CommitRow SegmentFile::commit(std::int64_t step) const {
  return sums_are_stale_ ? record(step).commit : stored_commit(step);
}

CommitRow SegmentFile::stored_commit(std::int64_t step) const {
  const auto index = static_cast<std::uint64_t>(step + 1);
  auto cached = cached_.lock();
  if (!cached || index - cached_from_ >= cached->size()) {
    // One row more at the front, since a record starts where the one before it ends.
    const auto block = index / commits_per_read * commits_per_read;
    const auto from = block == 0 ? 0 : block - 1;
    try {
      cached_ = cached =
          keep_for_a_while(tables_->commits.read(from, std::min(block + commits_per_read, tables_->commits.size())));
    } catch (const Error& error) {
      throw_damaged(file_, error.what());
    }
    cached_from_ = from;
  }
  return cached->at(index - cached_from_);
}

Record SegmentFile::record(std::int64_t step) const {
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
    result.entries.push_back({&keys_[row.key], value});
  }
  sums_are_stale_ ? sum_up_entries(result) : number_entries(result);
  return result;
}

}  // namespace repro::log
