#include "record/tensor_dump.hpp"

#include <fmt/format.h>

#include "common/system.hpp"
#include "repro/error.hpp"

namespace repro::record {
namespace {

constexpr std::int64_t room_for_all = std::int64_t{256} << 20;
constexpr std::int64_t room_for_one_operator = std::int64_t{4} << 30;

void gather(std::string& to, const char* from, digest::Shape shape, digest::Shape strides, std::size_t element_size) {
  if (shape.empty() || (shape.size() == 1 && strides[0] == 1)) {
    to.append(from, element_size * (shape.empty() ? 1 : shape[0]));
    return;
  }
  for (std::int64_t i = 0; i < shape[0]; ++i)
    gather(to, from + i * strides[0] * static_cast<std::int64_t>(element_size), shape.subspan(1), strides.subspan(1),
           element_size);
}

}  // namespace

std::string gathered(const void* data, digest::Shape shape, digest::Shape strides, std::size_t element_size) {
  std::string bytes;
  gather(bytes, static_cast<const char*>(data), shape, strides, element_size);
  return bytes;
}

std::filesystem::path dumped_tensor(const std::filesystem::path& folder, std::uint64_t digest) {
  return folder / fmt::format("{:016x}.bin", digest);
}

TensorDump::TensorDump()
    : folder_(environment_variable("REPRO_RECORD_KEEP")),
      only_(environment_variable("REPRO_RECORD_KEEP_ONLY")),
      room_(only_.empty() ? room_for_all : room_for_one_operator) {}

void TensorDump::keep(std::string_view name, std::uint64_t digest, const void* data, digest::Shape shape,
                      digest::Shape strides, std::size_t element_size) try {
  if (folder_.empty() || (!only_.empty() && name != only_)) return;
  auto size = static_cast<std::int64_t>(element_size);
  for (const auto length : shape) size *= length;
  const auto path = dumped_tensor(folder_, digest);
  if (std::error_code ignored; size > room_ || exists(path, ignored)) return;
  room_ -= size;
  write_file_atomically(path, gathered(data, shape, strides, element_size));
} catch (const Error&) {
  room_ = 0;
}

}  // namespace repro::record
