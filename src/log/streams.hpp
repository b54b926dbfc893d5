#pragma once

#include "log/run.hpp"

namespace repro::log {

/// Names the segments of a run, and joins those that are starts of one stream.
std::vector<Stream> streams_of(std::vector<SegmentPtr> segments);

}  // namespace repro::log
