#pragma once

#include <utility>
#include <vector>

#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

struct Pairing {
  std::vector<std::pair<const log::Stream*, const log::Stream*>> pairs;
  std::vector<std::string> only_in_a;
  std::vector<std::string> only_in_b;
};

/// Streams pair by name. So do two lone streams, and "main" with "rank0".
Pairing pair_streams(const log::Run& a, const log::Run& b, const DiffOptions& options);

/// By its name, or a trial by its number or config. Throws, with the names that there are, where the run has no such
/// stream.
const log::Stream& named_stream(const log::Run& run, std::string_view name);

}  // namespace repro::compare
