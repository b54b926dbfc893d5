// The draws that one traced run makes and the other does not, by the place in the program that makes them.
#pragma once

#include "compare/diff/first_difference.hpp"

namespace repro::compare {

/// For a step of run A that both have traced. Across a resume it begins where the generator was restored.
std::vector<Origin::Draws> extra_draws(const Sides& sides, std::int64_t step, IgnoreList& ignore);

}  // namespace repro::compare
