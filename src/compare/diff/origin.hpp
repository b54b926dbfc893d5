// The operator at which two traces part.
#pragma once

#include "compare/diff/first_difference.hpp"

namespace repro::compare {

/// Compares the operators of the steps that both streams traced, up to the pair's first difference. The origin goes
/// into that difference, or becomes it where the steps themselves agree.
void find_origin(StreamDiff& pair, const Sides& sides, Context& context);

}  // namespace repro::compare
