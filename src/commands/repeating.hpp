// Making a run repeat its own arithmetic, without which no transplant could make a resumed run identical.
#pragma once

#include "commands/rerunner.hpp"

namespace repro::commands {

/// Whether two runs of one command part by their arithmetic, and not by seeds or data.
bool is_race(const Report& against_itself);

/// Tries the remedies on A, and imposes those that end its races on all later runs. Returns what to tell the user of
/// that; nothing where none was found.
std::optional<std::string> make_repeat(Rerunner& rerunner, const Changes& remedies, const std::string& stream,
                                       diagnose::Reruns& reruns);

}  // namespace repro::commands
