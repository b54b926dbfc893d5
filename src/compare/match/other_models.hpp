// Pairing the models that two streams keep and do not train. A script's go by their variables, and a C++ program's
// by their classes.
#pragma once

#include "compare/source/timeline.hpp"

namespace repro::compare {

/// What gives B's the names that they have in A, where step N of B is step N + offset of A.
std::vector<Renaming> pair_other_models(const Timeline& a, const Timeline& b, std::int64_t offset);

}  // namespace repro::compare
