#pragma once

#include <span>

#include "libtorch/adapter/tensors.hpp"

namespace repro::libtorch {

/// The number that the next node of this thread's graphs will have.
std::uint64_t next_node();

/// Its leaves live for as long as the roots do.
record::Graph graph_behind(std::span<const at::Tensor> roots);

}  // namespace repro::libtorch
