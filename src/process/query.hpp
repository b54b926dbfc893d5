// Asking another program a short question.
#pragma once

#include <string>
#include <vector>

namespace repro::process {

/// The lines that this line of shell prints, however it ends. It has no input, and its errors are dropped.
std::vector<std::string> lines_printed_by(const std::string& line);

}  // namespace repro::process
