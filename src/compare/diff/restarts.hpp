// Joining the segments of a restarted stream, and checking each against what came before it.
#pragma once

#include <functional>
#include <optional>

#include "compare/diff/first_difference.hpp"
#include "log/run.hpp"

namespace repro::compare {

struct Restart {
  StreamDiff diff;
  log::Properties environment_before;
  log::Properties environment_after;
  std::optional<Remark> doubt{};      // why it can be called neither sound nor broken
  std::optional<Remark> unchecked{};  // what a sound one leaves open
  bool loses_steps = false;           // the restart replaces steps that it does not repeat, so no comparison sees them
};

Timeline join_segments(const log::Stream& stream, Context& context, const std::function<void(const Restart&)>& take);

}  // namespace repro::compare
