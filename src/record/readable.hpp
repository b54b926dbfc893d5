// Reading memory that the program is not using just now, and may have given back while it keeps the addresses.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "record/tensor.hpp"

namespace repro::record {

/// Asks the kernel, and raises no signal.
bool is_readable(std::span<const std::byte> memory);

/// Asks the driver, for both ends of the tensor.
bool is_readable(const OnDevice& tensor);

/// Likewise, where it lies on a device. On the host, its `feed` must ask for each piece.
bool is_readable(const Tensor& tensor);

/// A hash of a few cache lines, spread over this memory. Nearly any update of a tensor changes it.
std::uint64_t probe(std::span<const std::byte> memory);

/// Likewise; nothing where one of those lines cannot be read.
std::optional<std::uint64_t> probe_if_readable(std::span<const std::byte> memory);

}  // namespace repro::record
