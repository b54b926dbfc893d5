// A view of a run's ranks as one stream, whose tensors are the sums of their shards. docs/rounding.md has what it
// holds.
#pragma once

#include "log/run.hpp"

namespace repro::compare {

/// How a run spreads its model: the number of ranks, and the shapes of the first one's weights. Empty for a run that is
/// not one process, or all ranks of one job, with one start and a good end.
std::string layout_of(const log::Run& run);

/// Only for a run that has a layout.
log::Run as_whole_model(const log::Run& run);

}  // namespace repro::compare
