// The way from the blamed line to the first difference, with the source around each line.
#pragma once

#include "commands/explain/history.hpp"
#include "diagnose/examine.hpp"

namespace repro::commands {

/// `origin` is the line of the operator at which the runs part, if one is known.
std::vector<diagnose::Link> chain_of(const Report& report, const diagnose::Reruns& reruns, const CodeLine& origin);

}  // namespace repro::commands
