// Finding one run's samples in the other's steps.
#pragma once

#include "diagnose/case.hpp"

namespace repro::diagnose {

/// "b.h5's batch at step 9 is a.h5's batch from step 1", where the uninterrupted run, or else A, has the batch that
/// the other has at the difference.
std::optional<std::string> batch_seen_elsewhere(const Case& it);

/// The step by which both runs have had the same samples since the difference, in whatever order.
std::optional<std::int64_t> same_samples_by(const Case& it);

}  // namespace repro::diagnose
