#pragma once

#include <nanobind/nanobind.h>

namespace repro::python {

/// The state machine, and the writer of its stream.
void bind_training(nanobind::module_& module);

}  // namespace repro::python
