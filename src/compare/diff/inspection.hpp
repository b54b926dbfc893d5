#pragma once

#include <vector>

#include "compare/diff/restarts.hpp"
#include "log/run.hpp"

namespace repro::compare {

/// One run checked against itself, with the segments of each stream joined.
class Inspection {
 public:
  Inspection(const log::Run& run, Context& context);

  [[nodiscard]] const log::Run& run() const { return *run_; }
  /// The stream must be one of the run's.
  [[nodiscard]] const Joined& joined(const log::Stream& stream) const;
  [[nodiscard]] const std::vector<Joined>& streams() const { return streams_; }
  [[nodiscard]] const std::vector<StreamDiff>& replicas() const { return replicas_; }

  [[nodiscard]] std::vector<Timeline> timelines() const;
  /// Where replicas first come apart.
  [[nodiscard]] std::optional<Difference> out_of_sync() const;
  /// Ranks that have no replica, where others have.
  [[nodiscard]] std::optional<Remark> lone_ranks() const;
  /// Replicas that have come apart, and restarts that are not sound.
  [[nodiscard]] std::vector<Remark> warnings() const;

 private:
  const log::Run* run_;
  std::vector<Joined> streams_;
  std::vector<StreamDiff> replicas_;
};

}  // namespace repro::compare
