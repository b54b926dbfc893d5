#include "record/tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <numeric>

#include "digest/mix.hpp"

namespace repro::record {

digest::Summary summarize(const Tensor& tensor, const digest::Extras& extras) {
  digest::Hasher hasher(tensor.dtype, tensor.shape, extras);
  tensor.feed(hasher);
  auto summary = hasher.finish();
  if (tensor.structure != 0) {
    summary.digest = digest::fold(summary.digest, tensor.structure);
    summary.value.reset();
  }
  return summary;
}

std::string join_numbers(digest::Shape numbers) { return fmt::format("{}", fmt::join(numbers, ",")); }

std::string describe_strides(digest::Shape shape, digest::Shape strides) {
  std::int64_t expected = 1;
  for (std::size_t i = shape.size(); i-- > 0; expected *= shape[i]) {
    if (shape[i] > 1 && strides[i] != expected) return "strides " + join_numbers(strides);
  }
  return {};
}

Tensor host_tensor(const digest::DType& dtype, const void* data, digest::Shape shape, digest::Shape strides) {
  return {dtype, {shape.begin(), shape.end()}, describe_strides(shape, strides), 0, [=](digest::Hasher& hasher) {
            hasher.add(data, shape, strides);
          }};
}

std::size_t Contiguous::size() const {
  return std::reduce(shape.begin(), shape.end(), dtype->size, std::multiplies<>());
}

Tensor host_tensor(const Contiguous& tensor) {
  const std::span values(static_cast<const std::byte*>(tensor.data), tensor.size());
  return {*tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}, {}, 0, [=](digest::Hasher& hasher) {
            hasher.add(values);
          }};
}

std::string layout_of(const OnDevice& tensor) {
  const auto strides = describe_strides(tensor.shape, tensor.strides);
  return strides.empty() ? "cuda" : "cuda, " + strides;
}

std::uint64_t digest_of(const Tensor& tensor) { return summarize(tensor, {}).digest; }

std::span<const std::byte> extent_of(const void* data, std::size_t element, digest::Shape shape,
                                     digest::Shape strides) {
  std::int64_t first = 0;
  std::int64_t last = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0) return {};
    (strides[i] < 0 ? first : last) += (shape[i] - 1) * strides[i];
  }
  return {static_cast<const std::byte*>(data) + first * static_cast<std::int64_t>(element),
          static_cast<std::size_t>(last - first + 1) * element};
}

}  // namespace repro::record
