#pragma once

namespace repro::libtorch {

/// Gives torch the settings that an experiment asks for, whatever the program has set since. Call before each operator.
void impose_settings();

}  // namespace repro::libtorch
