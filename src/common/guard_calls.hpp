// How a process speaks to the guard of its rerun's files: it asks for a path that cannot exist, and the guard, which
// sees every path, answers. This works from any process and needs no library.
#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>

namespace repro {

inline constexpr const char* guard_address = "/dev/null/repro/";
/// Set in a command whose processes must all be guarded.
inline constexpr const char* guarded_variable = "REPRO_RECORD_GUARDED";

enum class GuardCall : char {
  hello = 'h',
  trains = 't',  // a backward pass has ended, after the given number of steps
  saves = 's',
  evaluates = 'e',
  starts_loader = 'l',
};

/// Returns whether a guard has heard it, and wants to hear more.
inline bool call_guard(GuardCall call, std::int64_t steps = 0) noexcept {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "%s%c%lld", guard_address, static_cast<char>(call),
                static_cast<long long>(steps));
  const int error = errno;
  const bool is_heard = access(path.data(), F_OK) == 0;
  errno = error;
  return is_heard;
}

}  // namespace repro
