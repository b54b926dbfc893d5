// Torch's tensors as Python shows them. Nothing here links LibTorch.
#pragma once

#include <nanobind/nanobind.h>

#include "record/step.hpp"

namespace repro::python {

namespace nb = nanobind;
using Sizes = std::vector<std::int64_t>;

const void* address_of(nb::handle number);

/// From the tuple that _native.pyi calls _Tensor, which must outlive the result.
record::Tensor tensor_of(const nb::tuple& parts);

/// From the tuple that _native.pyi calls _Place.
record::DevicePlace place_of(const nb::tuple& parts);

/// Nearly every tensor is contiguous, real and in host memory. Asking that here takes a fraction of the time that
/// describing it in Python does. Nothing for any other.
std::optional<record::Tensor> plain_tensor(nb::handle tensor);

}  // namespace repro::python
