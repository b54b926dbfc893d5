#include "log/crashes.hpp"

#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <utility>

namespace repro::log {
namespace {

constexpr int seconds_between_looks = 5;
int exit_status = 0;

[[noreturn]] void give_up(const char* file, const char* what) {
  for (const char* part : {"repro: ", file, " is damaged (HDF5 ", what,
                           " on it). Copy it again from where it was recorded, or record again.\n"}) {
    if (write(STDERR_FILENO, part, std::strlen(part)) < 0) break;
  }
  _exit(exit_status);
}

/// Any other crash is our own, and takes its usual course: the handler has been reset.
void on_crash(int signal) {
  if (const char* file = hdf5_activity().file) give_up(file, "crashed");
  std::raise(signal);
}

void on_tick(int /*signal*/) {
  static std::uint64_t calls_before = 0;
  const auto [file, calls] = hdf5_activity();
  if (std::exchange(calls_before, calls) == calls && file) give_up(file, "hangs");
}

}  // namespace

void exit_where_hdf5_crashes(int status) {
  exit_status = status;
  // The crash may be a stack that has overflowed.
  static std::array<char, 1 << 16> spare{};
  const stack_t stack{spare.data(), 0, spare.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = on_crash;
  action.sa_flags = static_cast<int>(SA_ONSTACK | SA_RESETHAND);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) sigaction(signal, &action, nullptr);
  // Processor time, so that a slow disk is no hang.
  action.sa_handler = on_tick;
  action.sa_flags = SA_RESTART;
  sigaction(SIGVTALRM, &action, nullptr);
  const itimerval interval{{seconds_between_looks, 0}, {seconds_between_looks, 0}};
  setitimer(ITIMER_VIRTUAL, &interval, nullptr);
}

}  // namespace repro::log
