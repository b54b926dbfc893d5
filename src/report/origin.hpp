#pragma once

#include "report/json.hpp"

namespace repro::report {

/// The operator, where it is called, how it differs, and what agreed before it.
std::vector<std::string> describe_origin(const StreamPair& pair, const Origin& origin);

std::vector<std::string> describe_draws(const StreamPair& pair, const Origin::Draws& draws);

Json as_json(const Origin& origin);

}  // namespace repro::report
