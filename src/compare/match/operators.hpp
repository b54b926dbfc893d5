// Matching two lists of operators, of which each may have some that the other lacks.
#pragma once

#include <span>

#include "compare/source/traced_operators.hpp"

namespace repro::compare {

using Operators = std::span<const Traced* const>;

/// A value that one run could not read agrees with anything of its type.
bool agree(const log::Entry& a, const log::Entry& b);

struct OperatorMatch {
  bool skips_prelude = false;  // what comes before the first common call is no difference
  std::int64_t equal = 0;
  std::array<std::vector<const Traced*>, 2> lone{};  // what only A, and only B, has called so far
  const Traced* last_draw = nullptr;                 // of the equal ones
  /// The first two that are the same call, and differ in what they take or give.
  const Traced* a = nullptr;
  const Traced* b = nullptr;
};

/// Goes on from where `match` stands, up to the first pair that differs.
void line_up(Operators a, Operators b, OperatorMatch& match);

}  // namespace repro::compare
