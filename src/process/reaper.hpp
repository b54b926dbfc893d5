// The process that stands between us and a job. Orphans come to it, also those that left their group and session, so it
// can find and end them all. It is also the one that guards the job's files.
#pragma once

#include <array>
#include <csignal>

#include "process/process_tree.hpp"

namespace repro::process {

inline constexpr int tick_ms = 10;

/// What the reaper sends back.
struct Ending {
  int status = SIGKILL;
  int start_error = 0;
  std::array<char, 2048> refusal{};  // why the job was killed, to spare the user's files
};

/// In a forked process. It hears of our death, by whatever signal, as the socket's end.
[[noreturn]] void run_and_reap(const Job& job, int socket, const volatile std::sig_atomic_t& interrupted);

}  // namespace repro::process
