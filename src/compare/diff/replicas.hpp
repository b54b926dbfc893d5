#pragma once

#include <functional>
#include <vector>

#include "compare/diff/first_difference.hpp"

namespace repro::compare {

/// Ranks that start from the same weights are replicas, and should keep the same weights. Each is compared with the
/// first of its kind. Shards start from different ones, and are left alone.
void diff_replicas(const std::vector<const Timeline*>& ranks, const std::vector<std::string>& ignore,
                   const std::function<void(const StreamDiff&)>& take);

}  // namespace repro::compare
