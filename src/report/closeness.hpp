// How near two runs are that are not equal, in words.
#pragma once

#include <string>
#include <vector>

#include "repro/compare.hpp"

namespace repro::report {

std::string describe_rounding(const Report& report, const Rounding& rounding);
std::vector<std::string> describe_closeness(const Report& report, const Closeness& closeness);
std::vector<std::string> describe_split(const Split& split);

}  // namespace repro::report
