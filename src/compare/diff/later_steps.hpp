// What follows a first difference that may be rounding: the first real one, and whether the runs stay close.
#pragma once

#include "compare/diff/first_difference.hpp"

namespace repro::compare {

/// Fills in the pair's `rounding`, `real` and, given a tolerance, `closeness`. Does nothing where it has no difference.
void look_past_onset(StreamDiff& pair, Context& context, const std::optional<Tolerance>& tolerance);

}  // namespace repro::compare
