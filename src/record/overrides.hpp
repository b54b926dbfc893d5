// The settings that an experiment of `repro explain` or `repro check --vary` gives a process.
#pragma once

#include <map>
#include <string>

namespace repro::record {

/// Such as "threads" and "2". Empty outside an experiment.
const std::map<std::string, std::string>& overrides();

}  // namespace repro::record
