#pragma once

#include "commands/interruption.hpp"

namespace repro::commands {

struct ExplainRequest {
  Command a;
  std::optional<Command> b{};  // with none, A again; or where the options name two streams, those of one run of A
  bool resume = false;         // B starts with A's files
  Interruption interruption{};
  int budget = 0;  // of runs; by default 30, and 60 for a resume
  RerunOptions options{};
};

/// Finds the operator at which the runs part, and the smallest set of changes that makes them identical.
diagnose::Examination explain(ExplainRequest request);

}  // namespace repro::commands
