// Counting the draws between two states of a generator. A twister has no counter, so a copy is advanced.
#pragma once

#include <cstdint>
#include <optional>

#include "compare/source/timeline.hpp"

namespace repro::compare {

/// A generator's entry, and where it stands.
struct Sighting {
  const Timeline* timeline;
  std::int64_t step;
  log::Entry entry;
};

/// How many 32-bit words `b` is ahead of `a`; negative where it is behind. Nothing where neither is found to lead to
/// the other, as after another seed.
std::optional<std::int64_t> draws_between(const Sighting& a, const Sighting& b);

}  // namespace repro::compare
