// Runs that share a step's samples out differently, over ranks or micro-batches.
#pragma once

#include "compare/diff/verdict.hpp"

namespace repro::compare {

/// At the first difference. Nothing where both runs do it alike, or no batch was recorded.
std::optional<Split> find_split(const Result& result);

}  // namespace repro::compare
