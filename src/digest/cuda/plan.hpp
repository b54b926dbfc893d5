// From a tensor to the kernels' jobs, and from their results to its Summary.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "digest/cuda/table.hpp"
#include "digest/digest.hpp"

namespace repro::digest::cuda {

/// How to read a tensor's results.
struct Plan {
  std::uint32_t result = 0;  // of the whole; that of the samples follows it
  bool has_samples = false;
  bool has_sketch = false;
  bool has_value = false;
  std::unique_ptr<Summary> empty{};  // the answer for an empty tensor, which has no jobs

  [[nodiscard]] std::size_t jobs() const { return empty ? 0 : has_samples ? 2 : 1; }
};

/// Appends its jobs, whose results are numbered from `first_result`. Nothing where the kernels cannot take the tensor.
std::optional<Plan> plan_tensor(const void* data, const DType& dtype, Shape shape, Shape strides, const Extras& extras,
                                std::uint32_t first_result, std::vector<Job>& jobs);

/// `results` are those of the whole batch.
Summary read_summary(const Plan& plan, const Result* results);

}  // namespace repro::digest::cuda
