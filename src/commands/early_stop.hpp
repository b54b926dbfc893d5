#pragma once

#include "commands/workspace.hpp"
#include "log/folder.hpp"
#include "log/run.hpp"

namespace repro::commands {

/// Looks at a run while it is recorded, and says when it need not go on.
class EarlyStop {
 public:
  EarlyStop(log::LaunchFolder folder, const Plan& plan, const RerunOptions& options, Rerun& run);

  bool goes_on();

 private:
  using Clock = std::chrono::steady_clock;

  bool look();

  log::LaunchFolder folder_;
  const RerunOptions* options_;
  Rerun* run_;
  std::optional<log::Run> reference_;
  std::optional<std::int64_t> offset_;
  bool has_limit_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point next_look_ = started_;
  std::optional<Clock::time_point> all_cut_since_;
};

}  // namespace repro::commands
