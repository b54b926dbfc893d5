// Which of some things are needed, where all of them together are known to work, and each test costs a run.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

namespace repro::commands {

using Members = std::vector<std::size_t>;

struct SmallestSet {
  Members needed;     // the rest did not work without it
  Members undecided;  // when the tests ran out. These and the needed ones work together
};

/// `chances` say how likely each is to be needed. None at all is taken not to work. `works` gives nothing once no test
/// is left.
SmallestSet smallest_set(const std::vector<double>& chances,
                         const std::function<std::optional<bool>(const Members&)>& works);

}  // namespace repro::commands
