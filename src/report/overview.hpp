#pragma once

#include <string>

#include "compare/diff/overview.hpp"

namespace repro::report {

/// With `every_entry`, lists the chosen step in full instead of summing it up.
std::string overview_text(const compare::Overview& overview, bool every_entry, bool colour);
std::string overview_json(const compare::Overview& overview);

}  // namespace repro::report
