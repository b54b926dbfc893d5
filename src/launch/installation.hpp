// Where the libraries lie that `repro` brings into a command.
#pragma once

#include <filesystem>

namespace repro::launch {

/// Relative to the program, so that a build or an installation can be moved.
std::filesystem::path support_folder();

std::filesystem::path python_package();
std::filesystem::path core_library();

/// Where `find_package(repro)` finds this installation. Throws in a build folder, which has no such files.
std::filesystem::path cmake_prefix();

/// Where `repro setup` puts what it builds, in a folder for each version of torch.
std::filesystem::path cache_folder();

}  // namespace repro::launch
