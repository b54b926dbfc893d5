#pragma once

#include "commands/interruption.hpp"

namespace repro::commands {

struct CheckRequest {
  Command command;
  std::optional<int> runs{};  // by default 2, or 1 against a baseline
  std::filesystem::path baseline{};
  bool update = false;
  std::optional<Command> resume{};
  Interruption interruption{};
  bool vary = false;
  bool bisects = false;  // only the verdict is wanted
  RerunOptions options{};
};

/// The report of the first comparison that does not pass, or else of the last.
diagnose::Examination check(CheckRequest request);

}  // namespace repro::commands
