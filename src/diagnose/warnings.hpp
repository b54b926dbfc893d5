// Faults that show in one run by itself. They are found in the commits alone, so a long run costs little.
#pragma once

#include "compare/source/timeline.hpp"
#include "repro/compare.hpp"

namespace repro::diagnose {

/// Each kind at most once, for the first stream that has it.
std::vector<Remark> warnings_about(const std::vector<compare::Timeline>& streams, const std::string& path);

}  // namespace repro::diagnose
