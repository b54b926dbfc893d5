// Running the two sides of `repro explain` under given conditions, within a budget.
#pragma once

#include "commands/changes.hpp"
#include "commands/explain.hpp"

namespace repro::commands {

/// Steps are run A's.
struct Conditions {
  std::string purpose;
  std::int64_t steps = 0;  // 0 for all
  std::optional<record::StepRange> operators{};
  Variables variables{};
  Variables variables_of_b{};
};

struct RunPair {
  Rerun a;
  Rerun b;  // the same as `a` where both sides are streams of one run
};

bool has_failed(const Rerun& run);
/// Whether torch has ended it, since one of its operators has no deterministic algorithm.
bool lacks_deterministic_form(const Rerun& run);

class Rerunner {
 public:
  explicit Rerunner(const ExplainRequest& request) : request_(&request), workspace_("explain", request.options) {}

  [[nodiscard]] bool has_one_run() const {
    return !request_->b && (request_->options.comparing.streams || request_->options.comparing.models);
  }
  [[nodiscard]] bool can_afford(int pairs) const {
    return workspace_.runs() + pairs * (has_one_run() ? 1 : 2) <= request_->budget;
  }

  [[nodiscard]] Plan plan(const Conditions& conditions, bool is_b) const;
  RunPair run(const Conditions& conditions) { return run_after(run_a(conditions), conditions); }
  Rerun run_a(const Conditions& conditions);
  /// Runs B, given A's run under the same conditions.
  RunPair run_after(const Rerun& a, const Conditions& conditions);

  /// A's first run, from which its saves are learnt.
  Rerun run_first(const Conditions& conditions);
  /// From now on, each run of A keeps its files after this save.
  Rerun run_keeping(const overlay::WantedSave& save);

  /// Runs that end early are compared as far as both go.
  [[nodiscard]] diagnose::Examination compare(const RunPair& runs, bool whole) const;
  /// One side's rerun against its first run.
  [[nodiscard]] Report compare_with_itself(const Rerun& earlier, const Rerun& later, const std::string& stream) const;

  /// From now on, every operator of every run is traced: the program has no steps to compare.
  void trace_whole() { traces_whole_ = true; }
  [[nodiscard]] bool traces_whole() const { return traces_whole_; }
  /// What later runs can be cut by: how far B is into A, and whether ending one stream leaves the others whole.
  void learn_from(const Report& report);

  /// From now on, every run gets these too.
  void impose(const Changes& changes) { imposed_ = changes.empty() ? Variables() : variables_for(changes); }

  /// For a resumed run that has not aligned itself.
  void assume_offset(std::int64_t offset) { given_offset_ = offset; }

  Workspace& workspace() { return workspace_; }

 private:
  const ExplainRequest* request_;
  Workspace workspace_;
  std::optional<overlay::WantedSave> save_;
  Variables imposed_;
  std::int64_t offset_ = 0;
  std::optional<std::int64_t> given_offset_;
  std::int64_t sound_steps_ = 0;  // where a command fails later on, as far as both get
  bool can_cut_ = false;
  bool traces_whole_ = false;
};

}  // namespace repro::commands
