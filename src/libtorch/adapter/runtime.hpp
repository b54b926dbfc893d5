// LibTorch's global state, read without changing it.
#pragma once

#include <ATen/core/Generator.h>

#include <string>
#include <vector>

#include "record/step.hpp"

namespace repro::libtorch {

record::Generator read_generator(const at::Generator& generator);

/// "off", or the devices and their dtypes, such as "cpu bfloat16".
std::string autocast_state();

/// Threads, dispatch, versions and flags. `devices` are those in use, other than the CPU.
void record_runtime(record::Step& step, const std::vector<c10::Device>& devices);

/// What torch's flags allow a GPU.
bool multiplies_in_tf32();
bool convolves_in_tf32();

}  // namespace repro::libtorch
