// Python code that runs where no exception can be raised: in finalizers, and within an operator.
#pragma once

#include <nanobind/nanobind.h>

namespace repro::python {

/// Raises it in the next Python code that the main thread runs.
void raise_later(nanobind::python_error error);

void bind_callbacks(nanobind::module_& module);

}  // namespace repro::python
