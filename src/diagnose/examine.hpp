// From logs to a whole report: the comparison, its causes, and warnings about each run.
#pragma once

#include "compare/diff/chart.hpp"
#include "compare/diff/non_finite.hpp"
#include "compare/diff/overview.hpp"
#include "diagnose/lock_step.hpp"

namespace repro::diagnose {

/// One comparison of reruns.
struct Experiment {
  std::string what;
  Verdict verdict = Verdict::inconclusive;
  std::int64_t steps_compared = 0;
  std::optional<Difference> first{};
  bool only_rounding = false;
  std::string reason{};  // why it is inconclusive
  std::string cause{};   // that a variation stands for
};

/// Why a check fails.
enum class Changed : std::uint8_t { code, machine, unclear, not_repeatable };

/// Something that a resume has lost or disturbed.
struct MissingState {
  std::string path;
  std::string kind;
  std::string cause;
  std::string what;
  std::string a;
  std::string b;
  bool is_confirmed = false;
  bool can_be_transplanted = true;
  std::vector<std::string> save;  // lines of code
  std::string save_at;
  std::vector<std::string> restore;
  std::string restore_at;
  std::string problem;  // "not-saved", "not-loaded" or "overwritten", where that could be told
  std::vector<SourceLine> lines{};
};

/// A line of the program, with those around it.
struct Link {
  SourceLine at;
  std::int64_t first_line = 0;
  std::vector<std::string> source;
};

/// What `repro check` and `repro explain` add to a report.
struct Reruns {
  std::string title{};
  int runs = 0;
  std::vector<Experiment> experiments{};
  std::vector<Experiment> variations{};
  std::optional<Changed> changed{};
  bool has_baseline = false;                                 // without which nobody has asked what changed
  std::optional<std::vector<MissingState>> missing_state{};  // under --resume
  bool fix_was_run = false;            // the lines of that, as they are printed, and the runs were then identical
  bool ends_alike = true;              // or else only the steps are then identical
  std::vector<std::string> changes{};  // that those lines need beside them, in both runs
  std::optional<compare::NonFiniteOrigin> non_finite{};
  std::vector<Link> chain{};  // from the blamed line towards the first difference
  std::vector<std::string> notes{};
  std::vector<std::string> unsettled{};
  std::string logs{};               // where they were kept
  std::vector<std::string> next{};  // commands
};

struct Examination {
  Report report;
  compare::Chart chart{};
  std::optional<Reruns> reruns{};
  std::optional<LockStep> lock_step{};
};

enum class With : std::uint8_t { report, chart };

/// A log, and what a report calls it.
struct Source {
  std::filesystem::path path;
  std::filesystem::path name = path;
};

/// With no `b`, the run against itself.
Examination examine(const Source& a, const std::optional<Source>& b, const DiffOptions& options,
                    With with = With::report);

/// "the runs have other seeds", for a cause's id.
std::string_view summary_of(std::string_view cause);

/// What one run holds, and warnings about it.
compare::Overview examine_alone(const log::Run& run, const compare::OverviewOptions& options);

bool is_in_a_file(const Difference& difference);

}  // namespace repro::diagnose
