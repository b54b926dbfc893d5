#pragma once

namespace repro::libtorch {

/// Gives torch the settings that an experiment asks for, whatever the program has set since. Call before each operator.
void apply_overrides();

}  // namespace repro::libtorch
