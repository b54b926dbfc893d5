#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "repro/compare.hpp"

namespace repro::commands {

/// Writes a dict of tensors as `torch.load` reads it. Each is given as a file of its elements in logical order.
/// Returns false, and writes nothing, for a dtype that this format has no storage for.
bool write_torch_file(const std::filesystem::path& path, const Observation& type,
                      const std::map<std::string, std::filesystem::path>& tensors);

}  // namespace repro::commands
