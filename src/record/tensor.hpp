// How an adapter shows a tensor's values.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "digest/digest.hpp"
#include "record/devices.hpp"

namespace repro::record {

struct Placement;

/// A tensor of any framework, borrowed for one call.
struct Tensor {
  digest::DType dtype;
  std::vector<std::int64_t> shape;
  std::string layout;           // device and strides, where they are not plain
  std::uint64_t structure = 0;  // a digest of what the values leave open, such as a sparse tensor's indices
  std::function<void(digest::Hasher&)> feed;  // gives the values in logical order; where it throws, they are unhashed
  std::optional<DevicePlace> place{};         // with one, `feed` is used only where the device cannot hash it
  std::shared_ptr<const Placement> placement{};  // of a shard, where it is known
  bool is_on_gpu = false;                        // of any make
};

/// Where a shard lies.
struct Placement {
  Tensor whole;  // with zeros where other ranks have the values
  bool counts;   // of the ranks that hold these same values, on one
  bool is_first;
};

/// A tensor in this process's memory. Strides count elements.
Tensor host_tensor(const digest::DType& dtype, const void* data, digest::Shape shape, digest::Shape strides);

/// Throws where the tensor cannot be read.
std::uint64_t digest_of(const Tensor& tensor);

/// "strides 1,3", or nothing where the layout is row-major.
std::string describe_strides(digest::Shape shape, digest::Shape strides);

/// A tensor whose values follow one another in this process's memory.
struct Contiguous {
  const digest::DType* dtype;  // which must live as long as the process
  digest::Shape shape;
  const void* data;

  [[nodiscard]] std::size_t size() const;  // in bytes
};

Tensor host_tensor(const Contiguous& tensor);

/// "cuda", and its strides where they are not plain.
std::string layout_of(const OnDevice& tensor);

/// "16,128".
std::string join_numbers(digest::Shape numbers);

/// Throws where the tensor cannot be read.
digest::Summary summarize(const Tensor& tensor, const digest::Extras& extras);

/// From the first to the last element of a tensor in this process's memory. Strides count elements.
std::span<const std::byte> extent_of(const void* data, std::size_t element, digest::Shape shape, digest::Shape strides);

}  // namespace repro::record
