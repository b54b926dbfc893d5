// The parts of a report, in words.
#pragma once

#include <string>
#include <vector>

#include "repro/compare.hpp"

namespace repro::report {

/// "gradients", "batch tensors".
std::string plural(const std::string& channel);

const StreamPair& pair_of(const Report& report, const Difference& difference);

/// "gradient fc1.weight", or "loss".
std::string subject_of(const Difference& difference);

/// "DIVERGED".
std::string shouted(Verdict verdict);

/// "float32[16,128]".
std::string describe_type(const Observation& seen);

/// What follows the verdict in the first line.
std::string headline(const Report& report);

/// "the same samples in another order".
std::string describe_how(const Report& report, const Difference& difference);

/// "batch input.0: the same samples in another order".
std::string describe(const Report& report, const Difference& difference);

/// "step 9", or "the end".
std::string when(const Difference& difference);

/// How large the difference is; empty where that is not known or `describe` has said it.
std::string describe_size(const Difference& difference);

/// "7 weights, 2 of 3 buffers".
std::string describe_equal(const std::vector<Tally>& tallies);

std::string describe_drift(const std::vector<DriftPoint>& drift);

std::string describe_scope(const Report& report);

}  // namespace repro::report
