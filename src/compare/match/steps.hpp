#pragma once

#include <cstdint>

#include "compare/source/timeline.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

struct Alignment {
  std::int64_t offset = 0;  // step N of b is step N + offset of a
  StreamPair::Alignment by = StreamPair::Alignment::none;
};

/// Finds whether either stream resumes from a step of the other.
Alignment align(const Timeline& a, const Timeline& b);

/// Finds the step of `earlier` that `later` resumes from; 0 where it starts anew.
Alignment align_restart(const Timeline& earlier, const Timeline& later);

}  // namespace repro::compare
