// Whole inputs and outputs of traced operators, which `repro explain` asks for to say which elements differ.
#pragma once

#include <atomic>
#include <filesystem>
#include <string>

#include "digest/digest.hpp"

namespace repro::record {

/// A tensor's elements in logical order.
std::string gathered(const void* data, digest::Shape shape, digest::Shape strides, std::size_t element_size);

/// The file that holds the tensor of this digest: its elements in logical order, and nothing else.
std::filesystem::path dumped_tensor(const std::filesystem::path& folder, std::uint64_t digest);

/// Writes into the folder that REPRO_RECORD_KEEP names, if any. With REPRO_RECORD_KEEP_ONLY, it keeps the tensors of
/// that operator alone, and has room for more of them.
class TensorDump {
 public:
  TensorDump();
  void keep(std::string_view name, std::uint64_t digest, const void* data, digest::Shape shape, digest::Shape strides,
            std::size_t element_size);

 private:
  std::filesystem::path folder_;
  std::string only_;
  std::atomic<std::int64_t> room_;
};

}  // namespace repro::record
