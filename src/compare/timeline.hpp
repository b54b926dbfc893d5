#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "log/segment.hpp"

namespace repro::compare {

/// The steps of a stream under one numbering, though a restart may have cut them into segments.
class Timeline {
 public:
  Timeline(std::string name, const log::Segment& segment) : name_(std::move(name)), pieces_{{&segment, 0}} {}

  /// The segment takes over after step `from`, and replaces any steps that it replays.
  void continue_with(const log::Segment& segment, std::int64_t from);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const log::Segment& first() const { return *pieces_.front().segment; }
  [[nodiscard]] const log::Segment& last() const { return *pieces_.back().segment; }
  /// The values that its segments have for a key of the header.
  [[nodiscard]] std::set<std::string> headers(std::string_view key) const;
  /// -1 where not even step 0 was written.
  [[nodiscard]] std::int64_t last_step() const { return pieces_.back().from + last().last_step(); }

  [[nodiscard]] std::int64_t last_record() const { return last_step() + (last().has_end_record() ? 1 : 0); }
  /// Whether this is the first step of a later segment.
  [[nodiscard]] bool follows_restart(std::int64_t step) const;

  /// Whether --ops took in this step, and the process had a tracer.
  [[nodiscard]] bool is_traced(std::int64_t step) const;
  /// The first step from `step` on that --every has not thinned; past the last where there is none.
  [[nodiscard]] std::int64_t next_full_step(std::int64_t step) const;

  /// The end record follows the last step.
  [[nodiscard]] log::CommitRow commit(std::int64_t step) const;
  [[nodiscard]] log::Record record(std::int64_t step) const;
  [[nodiscard]] log::Properties environment_at(std::int64_t step) const;
  [[nodiscard]] bool draws_from(std::string_view generator) const;

  /// The latest entry for the same weight, buffer or optimizer state, at `step` or before.
  [[nodiscard]] std::optional<log::Entry> latest(const log::StoredKey& key, std::int64_t step) const;
  /// Likewise, among the entries of frozen weights.
  [[nodiscard]] std::optional<log::Entry> latest_frozen(const log::StoredKey& key, std::int64_t step) const;

 private:
  struct Piece {
    const log::Segment* segment;
    std::int64_t from;
  };

  [[nodiscard]] const Piece& piece_at(std::int64_t step) const;

  std::string name_;
  std::vector<Piece> pieces_;
  // Frozen weights as of `frozen_until_`. Steps are asked for in order, so each is read once.
  mutable std::unordered_map<std::uint64_t, log::Entry> frozen_;
  mutable std::int64_t frozen_until_ = -1;
};

}  // namespace repro::compare
