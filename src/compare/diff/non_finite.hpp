// Where one run's first NaN or infinity comes from.
#pragma once

#include "compare/source/timeline.hpp"

namespace repro::compare {

struct FirstNonFinite {
  std::int64_t step;  // one past the last, for the end record
  log::Entry entry;
};

/// Passes over masks, and over the steps that a GradScaler skips.
std::optional<FirstNonFinite> first_non_finite(const Timeline& stream);

struct NonFiniteOrigin {
  struct Call {
    std::string name;
    std::string module;
    std::string source;
    std::string backward_of;
  };

  std::string stream;
  std::int64_t step = 0;
  Call call{};
  bool is_input = false;  // the call was given it, and no traced operator made it
  bool is_nan = false;
  std::string dtype{};
  std::string shape{};
  std::int64_t count = 0;
  std::vector<std::int64_t> index{};  // of the first such value
  std::optional<std::int64_t> sample{};
  std::optional<Call> first_nan{};  // where the origin made an infinity, and this a NaN of that
  std::string run{};                // "A" or "B", where two commands were given
};

/// Follows it back through the operators of its step. A program that checks its loss may stop before the log has seen
/// one, so with none it looks in the end record. Nothing where that was not traced.
std::optional<NonFiniteOrigin> origin_of_non_finite(const Timeline& stream);

}  // namespace repro::compare
