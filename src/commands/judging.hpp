// What the logs of reruns say, given how they were run.
#pragma once

#include "commands/workspace.hpp"

namespace repro::commands {

inline constexpr const char* finished_checkpoint_advice =
    "If it has found a finished run's checkpoint, give it another folder, such as {run_dir}";

/// Compares a run with an earlier log, and makes the verdict say what is known of how it was run.
diagnose::Examination judge(const std::filesystem::path& earlier, const Rerun& run, const DiffOptions& options,
                            diagnose::With with = diagnose::With::report);

/// Nothing where the run is whole; otherwise why it cannot be compared.
std::optional<diagnose::Examination> flaw_of(const Rerun& run, const DiffOptions& options);

/// Whether the later of two runs of one command starts from the other's state. Then it makes the verdict inconclusive.
bool resumed_by_itself(Report& report);

/// Of what it has printed, masked.
std::string last_line_of(const Rerun& run);

/// Makes the verdict inconclusive, unless the runs have diverged.
void withhold_pass(Report& report, Remark reason);

/// An inconclusive report on the same logs.
Report only_reason(const Report& report, Remark reason);

diagnose::Experiment experiment_of(std::string what, const Report& report);

/// For a `rerun` that was cut short on purpose: it counts as identical where it is whole, and `control` shows that it
/// agrees with the first run as far as `report` had compared that.
diagnose::Experiment control_of(std::string what, const Report& control, const Rerun& rerun, const Report& report,
                                const DiffOptions& options);

}  // namespace repro::commands
