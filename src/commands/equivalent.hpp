#pragma once

#include "commands/workspace.hpp"

namespace repro::commands {

struct EquivalenceRequest {
  Command a;
  Command b;
  std::vector<std::pair<std::string, std::string>> pairs{};  // starts of weights' names, in A and in B
  bool b_resumes = false;                                    // from a checkpoint of A
  RerunOptions options{};
};

/// Runs B in lock-step with A, and holds each module's distance against what rounding does there.
diagnose::Examination check_equivalence(const EquivalenceRequest& request);

}  // namespace repro::commands
