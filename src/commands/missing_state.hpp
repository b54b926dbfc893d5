// Finding all that a checkpoint lacks, by transplanting state from the whole run into the resumed one.
#pragma once

#include "commands/rerunner.hpp"
#include "record/transplant.hpp"

namespace repro::commands {

class MissingStateSearch {
 public:
  MissingStateSearch(const ExplainRequest& request, Rerunner& rerunner, diagnose::Reruns& reruns);
  /// Removes the program's state, which may be private.
  ~MissingStateSearch();
  MissingStateSearch(const MissingStateSearch&) = delete;
  MissingStateSearch& operator=(const MissingStateSearch&) = delete;

  /// For the first resumed run, so that it shows its path.
  [[nodiscard]] Variables showing() const;
  /// Runs A again, to keep its state at the checkpoint. `report` is of the first pair of runs. Returns how that run
  /// compares with the first; nothing where no transplant can be tried.
  std::optional<Report> prepare(const Rerun& first, const Report& report);
  /// Returns whether a transplant has made the runs identical; then the report's causes are those it has confirmed.
  bool run(Report& report);

 private:
  using Suspects = std::vector<record::Suspect>;

  Rerun run_whole(std::string purpose, record::TransplantPlan::Part part, std::int64_t steps);
  /// Returns whether the runs are identical with these, and all up to this level.
  bool attempt(const std::string& what, int level, const Suspects& chosen);
  /// Nothing where no transplant works.
  std::optional<Suspects> all_that_works();
  void narrow(const Suspects& suspects, Report& report);
  void note_failure();

  const ExplainRequest* request_;
  Rerunner* rerunner_;
  diagnose::Reruns* reruns_;
  std::filesystem::path folder_;
  std::int64_t step_ = 0;  // of the checkpoint
  Rerun whole_;
  Suspects found_;  // in the last attempt
};

}  // namespace repro::commands
