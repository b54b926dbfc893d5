#pragma once

#include "commands/workspace.hpp"

namespace repro::commands {

struct ExplainRequest {
  Command a;
  std::optional<Command> b{};  // with none, A again; or where the options name two streams, those of one run of A
  bool resume = false;         // B's folder starts as a copy of A's
  int budget = 30;             // of runs
  RerunOptions options{};
};

/// Finds the operator at which the runs part, and the smallest set of changes that makes them identical.
diagnose::Examination explain(const ExplainRequest& request);

}  // namespace repro::commands
