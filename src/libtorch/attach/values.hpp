// The tensors within TorchScript's values, which is also what archives are made of.
#pragma once

#include <ATen/core/ivalue.h>

#include "libtorch/adapter/adapter.hpp"

namespace repro::attach {

/// Records the tensors in what the program has saved, by their places in it.
void record_saved(libtorch::Adapter& adapter, std::string_view function, const c10::IValue& saved);

/// Calls `visit` with each tensor in a value, under a name such as `output.0.logits`.
void for_each_named_tensor(const std::string& name, const c10::IValue& value,
                           const std::function<void(const std::string&, const at::Tensor&)>& visit);

}  // namespace repro::attach
