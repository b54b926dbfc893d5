#pragma once

#include <string>

#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::diagnose {

/// Those that say what is compared, as they are typed, each after a space.
std::string pair_options(const DiffOptions& options);

/// The command that would prove why these runs have diverged. It is only ever shown: a log's word is never run.
std::vector<std::string> next_commands(const Report& report, const log::Run& a, const log::Run* b,
                                       const DiffOptions& options);

}  // namespace repro::diagnose
