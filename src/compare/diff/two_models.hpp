// Two models that one process trained, in turns, together or one after the other, as two runs.
#pragma once

#include <array>
#include <vector>

#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

struct TwoModels {
  std::array<log::Run, 2> runs;  // each has its model's name as its path
  std::vector<Remark> left_out;
};

/// A model's steps are those that hold its gradients. Throws where the run lacks one of the two `models`, or where the
/// options of the recording or the comparison rule this out.
TwoModels separate_models(const log::Run& run, const DiffOptions& options);

}  // namespace repro::compare
