// From a tensor to the kernels' jobs, and from their results to its Summary.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "digest/cuda/table.hpp"
#include "digest/digest.hpp"

namespace repro::digest::cuda {

struct Plan {
  std::vector<Job> jobs;  // none for an empty tensor; else one for the whole, and perhaps one for the samples
  Summary empty;          // the answer where there are no jobs
  bool has_value = false;
};

/// The jobs' results are numbered from `first_result`. Nothing where the kernels cannot take the tensor.
std::optional<Plan> plan_tensor(const void* data, const DType& dtype, Shape shape, Shape strides, const Extras& extras,
                                std::uint32_t first_result);

/// `results` are those of the whole batch.
Summary read_summary(const Plan& plan, const Result* results);

}  // namespace repro::digest::cuda
