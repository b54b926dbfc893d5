// A log of format 1 has a step for each call of a stock optimizer, and for nothing else. These views give it and a
// later log the same steps.
#pragma once

#include "log/segment.hpp"

namespace repro::compare {

/// The passes of each update by hand belong to the next record, and its gradients and state are left out.
log::SegmentPtr without_steps_by_hand(log::SegmentPtr source);

/// Where its first step had no gradient behind it and changed no weight, the view starts after that.
log::SegmentPtr without_empty_first_step(log::SegmentPtr source);

}  // namespace repro::compare
