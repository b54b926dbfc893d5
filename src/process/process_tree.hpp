// Running a command so that nothing of it outlives us.
#pragma once

#include <filesystem>

#include "process/child.hpp"

namespace repro::process {

/// Runs the command with no input, and with both its outputs in `output`, or with none on our standard error.
/// `goes_on` is asked every few milliseconds, and stops the command with false. However the command or this process
/// ends, every process that the command started is ended too. Throws where we are interrupted.
Outcome run_process_tree(const std::vector<std::string>& command, const Variables& variables,
                         const std::filesystem::path& output, const std::function<bool()>& goes_on);

}  // namespace repro::process
