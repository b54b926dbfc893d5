// How a difference in an entry bears on the verdict. A run's results decide it, and its conditions explain them.
#pragma once

#include "log/segment.hpp"

namespace repro::compare {

enum class Bearing : std::uint8_t {
  result,
  /// A buffer or attribute that is not saved. It is a result unless it comes to agree again, as scratch space does.
  transient,
  /// A generator or a setting. It is the first difference where a result follows, or the runs are cut short.
  condition,
  /// A plain argument. It acts at once, so a step whose results agree shows that it is idle.
  argument,
  /// A cache of another size, or a saved value that is no tensor. It is only ever a warning.
  none,
};

Bearing bearing_of(const log::Key& key);
/// Either may be null.
Bearing bearing_of(const log::Key* a, const log::Key* b);

bool is_saved(const log::Key& key);

}  // namespace repro::compare
