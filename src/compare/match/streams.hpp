#pragma once

#include <utility>
#include <vector>

#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

struct Pairing {
  std::vector<std::pair<const log::Stream*, const log::Stream*>> pairs;
  std::vector<const log::Stream*> only_in_a;
  std::vector<const log::Stream*> only_in_b;
};

bool takes_steps(const log::Stream& stream);

/// Which worker gets a job is chance, so streams of one role pair by what they train. The rest pair by name. So do two
/// that train alone, and "main" with "rank0".
Pairing pair_streams(const log::Run& a, const log::Run& b, const DiffOptions& options);

/// By its name, or a trial by its number or config. Throws, with the names that there are, where the run has no such
/// stream.
const log::Stream& named_stream(const log::Run& run, std::string_view name);

}  // namespace repro::compare
