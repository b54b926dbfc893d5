#include "record/readable.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "digest/device.hpp"

namespace repro::record {
namespace {

constexpr std::size_t line_size = 64;
constexpr std::size_t probed_lines = 16;
constexpr int populate_for_reading = 22;  // MADV_POPULATE_READ, from Linux 5.14 on

std::uintptr_t page_size() {
  static const auto size = static_cast<std::uintptr_t>(getpagesize());
  return size;
}

std::uintptr_t page_of(const std::byte& byte) { return reinterpret_cast<std::uintptr_t>(&byte) & ~(page_size() - 1); }

/// The kernel reads the set of signals before it sees that the operation is none. No call is cheaper.
bool is_page_readable(std::uintptr_t page) {
  constexpr std::size_t size_of_a_set = 8;
  const int error = errno;
  const bool is_faulty = syscall(SYS_rt_sigprocmask, -1, page, nullptr, size_of_a_set) != 0 && errno == EFAULT;
  errno = error;
  return page != 0 && !is_faulty;
}

std::span<const std::byte> probed_line(std::span<const std::byte> memory, std::size_t number) {
  return memory.subspan((memory.size() - line_size) * number / (probed_lines - 1), line_size);
}

bool is_probed_whole(std::span<const std::byte> memory) { return memory.size() <= line_size * probed_lines; }

}  // namespace

bool is_readable(std::span<const std::byte> memory) {
  if (memory.empty()) return true;
  const auto first = page_of(memory.front());
  const auto end = page_of(memory.back()) + page_size();
  const bool is_large = end - first > 4 * page_size();
  if (is_large && syscall(SYS_madvise, first, end - first, populate_for_reading) == 0) return true;
  for (auto page = first; page < end; page += page_size()) {
    if (!is_page_readable(page)) return false;
  }
  return true;
}

bool is_readable(const OnDevice& tensor) {
  const auto memory = extent_of(tensor.data, tensor.dtype->size, tensor.shape, tensor.strides);
  return memory.empty() || digest::is_mapped(tensor.device, memory);
}

bool is_readable(const Tensor& tensor) {
  const auto& place = tensor.place;
  return !place ||
         is_readable(OnDevice{&tensor.dtype, tensor.shape, place->strides, place->data, place->device, nullptr});
}

std::uint64_t probe(std::span<const std::byte> memory) {
  if (is_probed_whole(memory)) return digest::hash_bytes(memory);
  std::array<std::byte, line_size * probed_lines> sample;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::size_t i = 0; i < probed_lines; ++i)
    std::memcpy(&sample[i * line_size], probed_line(memory, i).data(), line_size);
  return digest::hash_bytes(sample);
}

std::optional<std::uint64_t> probe_if_readable(std::span<const std::byte> memory) {
  if (is_probed_whole(memory)) return is_readable(memory) ? std::optional(probe(memory)) : std::nullopt;
  std::uintptr_t asked = 0;
  for (std::size_t i = 0; i < probed_lines; ++i) {
    const auto line = probed_line(memory, i);
    for (const auto page : {page_of(line.front()), page_of(line.back())}) {
      if (std::exchange(asked, page) != page && !is_page_readable(page)) return std::nullopt;
    }
  }
  return probe(memory);
}

}  // namespace repro::record
