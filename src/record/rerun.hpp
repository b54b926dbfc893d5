// What `repro check` and `repro explain` ask of a process beyond recording it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "log/folder.hpp"

namespace repro::record {

/// The value that an experiment gives to a setting of torch, such as "threads"; nothing outside an experiment.
std::optional<std::string> imposed(std::string_view setting);

/// Stands for a step with this summary, in the file of expected steps.
std::uint64_t expectation_of(std::int64_t step, std::uint64_t summary);

/// Holds a process at the first step that the run it is checked against does not have, until that has been judged.
class Expectations {
 public:
  explicit Expectations(const log::LaunchFolder& folder);
  void check(std::int64_t step, std::uint64_t summary);

 private:
  log::LaunchFolder folder_;
  std::vector<std::uint64_t> expected_;  // sorted
};

}  // namespace repro::record
