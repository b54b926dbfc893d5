#pragma once

#include <string>

#include "compare/chart.hpp"

namespace repro::report {

/// One file that works offline. The page in html/ draws it from the data that this embeds.
std::string to_html(const Report& report, const compare::Chart& chart);

}  // namespace repro::report
