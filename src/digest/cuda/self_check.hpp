#pragma once

#include "digest/cuda/table.hpp"
#include "digest/device.hpp"

namespace repro::digest::cuda {

/// Hashes tensors that take every path of the kernels with `batch`, and throws unless all agree with the CPU.
void check_against_cpu(const Table& table, Device* device, DeviceBatch& batch);

}  // namespace repro::digest::cuda
