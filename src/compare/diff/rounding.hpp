// "Is this only rounding?" Training amplifies any difference, so the question has an answer only at the onset.
#pragma once

#include "compare/diff/first_difference.hpp"
#include "compare/diff/precision.hpp"

namespace repro::compare {

struct Onset {
  std::optional<Rounding> rounding;  // nothing where the first difference is not in floats
  std::optional<Spot> real;          // the first difference that is not rounding, where the judging met one
  std::int64_t judged_until = 0;
};

/// Measures all that differs, up to and including the first gradients that do. The pair must have a difference.
Onset judge_onset(const Sides& sides, const Spot& first, RecordComparer& comparer, const Precision& precision);

/// For where only operators differ. Nothing unless the origin gives other floats for the same inputs.
std::optional<Rounding> judge_origin(const Origin& origin);

}  // namespace repro::compare
