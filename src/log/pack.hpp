#pragma once

#include <filesystem>

#include "log/run.hpp"

namespace repro::log {

/// Writes the intact records of a run into one compressed file. `output` appears whole or not at all.
void pack(const Run& run, const std::filesystem::path& output, bool overwrite, const Progress& progress = {});

}  // namespace repro::log
