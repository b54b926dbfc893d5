#pragma once

#include <functional>
#include <set>
#include <vector>

#include "compare/diff/restarts.hpp"
#include "log/run.hpp"

namespace repro::compare {

/// A stream with its segments joined.
struct Joined {
  Timeline timeline;
  bool was_restarted = false;
  std::vector<std::string> replacing{};  // the restarts that replace steps which they do not repeat
};

/// Is shown each check as it is made. They are not kept, since there may be a thousand ranks.
struct Checks {
  std::function<void(const Restart&)> restart = [](const Restart&) {};
  std::function<void(const Timeline&)> stream = [](const Timeline&) {};
  std::function<void(const StreamDiff&)> replica = [](const StreamDiff&) {};
};

/// One run checked against itself, with the segments of each stream joined.
class Inspection {
 public:
  Inspection(const log::Run& run, Context& context, const Checks& checks = {});

  [[nodiscard]] const log::Run& run() const { return *run_; }
  /// The stream must be one of the run's.
  [[nodiscard]] const Joined& joined(const log::Stream& stream) const;

  [[nodiscard]] std::vector<Timeline> timelines() const;
  /// Where replicas first come apart.
  [[nodiscard]] std::optional<Difference> out_of_sync() const { return out_of_sync_; }
  /// Ranks that have no replica, where others have.
  [[nodiscard]] std::optional<Remark> lone_ranks() const;
  /// Replicas that have come apart, and restarts that are not sound.
  [[nodiscard]] std::vector<Remark> warnings() const;

 private:
  void note_restart(const Restart& restart);
  void note_replica(const StreamDiff& replica);

  const log::Run* run_;
  std::vector<Joined> streams_;
  std::vector<Remark> restart_warnings_;
  std::set<std::string> replicas_;
  std::vector<std::string> apart_;
  std::optional<Difference> out_of_sync_;
};

}  // namespace repro::compare
