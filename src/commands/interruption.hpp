// Giving a second start the files of the first as they stood in mid-run: --restart and --at.
#pragma once

#include "commands/workspace.hpp"

namespace repro::commands {

/// With neither set, a second start gets the first one's last files.
struct Interruption {
  bool restarts = false;  // the second start is of the same command
  std::int64_t at = 0;    // the step of the save, where the user has chosen it

  [[nodiscard]] bool is_wanted() const { return restarts || at > 0; }
  /// Throws where the other options do not fit.
  void validate(bool resumes, const RerunOptions& options) const;
  /// As they are typed, after a space.
  [[nodiscard]] std::string as_options() const;
  /// For the first run, from which the saves are learnt.
  void prepare(Plan& first) const;
  [[nodiscard]] Remark not_resumed() const;
};

/// Finds the save from which a second start tests most. Where no interruption is wanted, it does nothing.
class SaveSearch {
 public:
  /// Makes a whole run that keeps its files after this save.
  using RunAgain = std::function<Rerun(const overlay::WantedSave&)>;

  SaveSearch(Interruption interruption, Rerun first, RunAgain run_again)
      : interruption_(interruption), whole_(std::move(first)), run_again_(std::move(run_again)) {}

  /// Returns a report where the run has no such save.
  std::optional<Report> begin();
  /// The run whose files the second start is to get, and with which it is to be compared.
  [[nodiscard]] const Rerun& whole() const { return whole_; }
  /// Not all that is saved is a checkpoint. Returns whether the second start has shown that, and is to be made again.
  bool tries_another(const Rerun& second, const Report& report);
  /// Notes which save was tested. Returns whether the second start has plainly not resumed; the report then says only
  /// that.
  bool conclude(const Rerun& second, Report& report, diagnose::Reruns& reruns) const;

 private:
  void keep(const overlay::WantedSave& save);

  Interruption interruption_;
  Rerun whole_;
  RunAgain run_again_;
  overlay::Steps saves_;  // as far as is known, those from which the program resumes
  overlay::Steps tried_;
};

}  // namespace repro::commands
