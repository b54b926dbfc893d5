// What to record and where: given by the program, or handed down by `repro record` through the environment.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "log/folder.hpp"

namespace repro::record {

struct Options {
  bool full_detail = false;  // a sketch for each tensor, and frozen weights at every step
};

/// What `repro record` tells the processes under it.
struct Wrapper {
  log::LaunchFolder folder;
  Options options;

  [[nodiscard]] std::vector<std::pair<std::string, std::string>> as_variables() const;
};

/// Nothing where this process does not run under `repro record`.
std::optional<Wrapper> find_wrapper();

/// "rank3" under a launcher that numbers its processes, and otherwise "main".
std::string default_role();

}  // namespace repro::record
