// Giving a second start the files of the first as they stood in mid-run: --restart and --at.
#pragma once

#include "commands/workspace.hpp"

namespace repro::commands {

/// With neither set, a second start gets the first one's last files, and the methods do nothing.
struct Interruption {
  bool restarts = false;  // the second start is of the same command
  std::int64_t at = 0;    // the step of the save, where the user has chosen it

  /// Throws where the other options do not fit.
  void validate(bool resumes, const RerunOptions& options) const;
  /// As they are typed, after a space.
  [[nodiscard]] std::string as_options() const;

  /// For the first run, from which the saves are learnt.
  void prepare(Plan& first) const;
  /// Makes `whole`, which is that run, one that has kept its files after the chosen save; `run_again` makes such a
  /// run. Returns a report where there is no such save.
  std::optional<Report> find_save(Rerun& whole, diagnose::Reruns& reruns,
                                  const std::function<Rerun(const overlay::WantedSave&)>& run_again) const;

  /// Whether the second start has plainly not resumed from those files. Then the report says only that.
  bool is_passed_over(Report& report, const Rerun& second) const;
  [[nodiscard]] Remark not_resumed() const;

 private:
  [[nodiscard]] bool is_wanted() const { return restarts || at > 0; }
};

/// The save that tests most: one within an epoch, and near the middle of the run. Nothing where none has a step after
/// it.
std::optional<overlay::WantedSave> choose_save(const overlay::Account& account, std::int64_t at);

}  // namespace repro::commands
