// From logs to a whole report: the comparison, its causes, and warnings about each run.
#pragma once

#include "compare/chart.hpp"
#include "compare/overview.hpp"

namespace repro::diagnose {

struct Examination {
  Report report;
  compare::Chart chart{};
};

enum class With : std::uint8_t { report, chart };

/// With no `b`, the run against itself.
Examination examine(const std::filesystem::path& a, const std::optional<std::filesystem::path>& b,
                    const DiffOptions& options, With with = With::report);

/// What one run holds, and warnings about it.
compare::Overview examine_alone(const log::Run& run, const compare::OverviewOptions& options);

}  // namespace repro::diagnose
