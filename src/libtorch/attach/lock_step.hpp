// A C++ program's part in `repro check --equivalent`: it shows each layer to a follower, and goes on from its answers.
#pragma once

#include "libtorch/preload/hooks.hpp"

namespace repro::attach::lock_step {

/// They take the place of the recorder's. Null in any other run.
const Hooks* hooks();

}  // namespace repro::attach::lock_step
