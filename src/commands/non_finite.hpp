#pragma once

#include "commands/rerunner.hpp"

namespace repro::commands {

/// Where A has a NaN or an infinity, or else B, runs it again with that step traced, to find the operator that made it.
void look_into_non_finite(Rerunner& rerunner, const RunPair& runs, bool has_two_commands, diagnose::Reruns& reruns);

}  // namespace repro::commands
