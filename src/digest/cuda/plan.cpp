#include "digest/cuda/plan.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace repro::digest::cuda {
namespace {

/// Merges neighbours where one stride walks through both. The tensor is not empty.
std::optional<Layout> lay_out(const void* data, std::size_t element_size, Shape shape, Shape strides) {
  Layout layout{};
  layout.address = reinterpret_cast<std::uintptr_t>(data);
  layout.chunk_bytes = element_size;
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    const auto stride = strides[i] * static_cast<std::int64_t>(element_size);
    const auto last = layout.rank - 1;
    if (layout.rank == 0 && std::cmp_equal(stride, layout.chunk_bytes)) {
      layout.chunk_bytes *= shape[i];
    } else if (layout.rank > 0 && stride == static_cast<std::int64_t>(layout.sizes[last]) * layout.strides[last]) {
      layout.sizes[last] *= shape[i];
    } else if (layout.rank < max_rank) {
      layout.sizes[layout.rank] = shape[i];
      layout.strides[layout.rank++] = stride;
    } else {
      return std::nullopt;
    }
  }
  return layout;
}

Job make_job(const Layout& layout, const DType& dtype, std::uint64_t rows, Shape row_shape, std::uint32_t result) {
  Job job{};
  job.layout = layout;
  job.rows = rows;
  job.row_bytes = dtype.size;
  for (const auto size : row_shape) job.row_bytes *= size;
  job.type = hash_type(dtype, row_shape);
  job.result = result;
  job.value_bytes = sizeof(float);
  auto multiples = layout.address | layout.chunk_bytes | job.row_bytes | sizeof(std::uint64_t);
  for (const auto stride : layout.strides) multiples |= static_cast<std::uint64_t>(stride);
  job.layout.grain = 1U << std::countr_zero(multiples);
  return job;
}

}  // namespace

std::optional<Plan> plan_tensor(const void* data, const DType& dtype, Shape shape, Shape strides, const Extras& extras,
                                std::uint32_t first_result, std::vector<Job>& jobs) {
  // A kernel that faults would take the program's context with it.
  const bool is_sound = dtype.size > 0 && std::ranges::all_of(shape, [](auto size) { return size >= 0; });
  if (!is_sound || strides.size() != shape.size()) return std::nullopt;
  Plan plan{first_result};
  if (std::ranges::count(shape, 0) > 0) {
    plan.empty = std::make_unique<Summary>(Hasher(dtype, shape, extras).finish());
    return plan;
  }
  const auto layout = lay_out(data, dtype.size, shape, strides);
  if (!data || !layout) return std::nullopt;

  Job& whole = jobs.emplace_back(make_job(*layout, dtype, 1, shape, first_result));
  plan.has_sketch = extras.sketch_key && dtype.is_floating();
  if (extras.sketch_key && plan.has_sketch) {
    whole.sketch_key = *extras.sketch_key;
    whole.encoding = dtype.encoding;
    whole.value_bytes = static_cast<std::uint8_t>(dtype.size / dtype.parts);
  }
  plan.has_value = whole.row_bytes == dtype.size && dtype.size <= sizeof(std::uint64_t);
  plan.has_samples = extras.samples && !shape.empty();
  if (plan.has_samples) jobs.push_back(make_job(*layout, dtype, shape[0], shape.subspan(1), first_result + 1));
  return plan;
}

Summary read_summary(const Plan& plan, const Result* results) {
  if (plan.empty) return *plan.empty;
  const Result& whole = results[plan.result];
  Summary summary;
  summary.digest = whole.digest;
  if (plan.has_value) summary.value = whole.first_word;
  if (plan.has_samples) summary.samples = results[plan.result + 1].digest;
  if (plan.has_sketch) {
    Sketch& sketch = summary.sketch.emplace();
    std::copy_n(whole.sums.values, sketch.sums.size(), sketch.sums.begin());
    sketch.squares = whole.sums.values[sketch.sums.size()];
    sketch.non_finite = whole.sums.non_finite;
  }
  return summary;
}

}  // namespace repro::digest::cuda
