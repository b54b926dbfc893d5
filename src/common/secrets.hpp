#pragma once

#include <string>
#include <vector>

namespace repro {

/// A command line fit for a public bug report: quoted for a shell, with whatever looks like a secret masked.
std::string masked_command(const std::vector<std::string>& arguments);

}  // namespace repro
