#include "process/group_signals.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "common/system.hpp"

namespace repro::process {
namespace {

// A scheduler, or `timeout`, signals processes one after another.
constexpr std::chrono::milliseconds time_to_reach_all{50};

unsigned long long pending_signals(pid_t process) {
  const auto status = read_file(fmt::format("/proc/{}/status", process));
  const std::string_view field = "ShdPnd:";
  const auto at = status.find(field);
  return at == std::string::npos ? 0 : std::strtoull(status.c_str() + at + field.size(), nullptr, 16);
}

}  // namespace

void GroupSignals::start() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  process_ = fork();
  if (process_ == 0) {
    // It ends by itself when the pipe closes, however we end.
    dup2(ends[0], STDIN_FILENO);
    fcntl(STDIN_FILENO, F_SETFD, 0);
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    execlp("cat", "cat", nullptr);
    execl("/bin/cat", "cat", nullptr);
    _exit(0);
  }
  close(ends[0]);
  input_ = ends[1];
}

void GroupSignals::stop() {
  close(input_);
  if (process_ > 0 && kill(process_, SIGKILL) == 0) waitpid(process_, nullptr, 0);
  process_ = input_ = -1;
}

bool GroupSignals::also_got(int signal) {
  const auto bit = 1ULL << (signal - 1);
  if (!(pending_ & bit) && process_ > 0) {
    std::this_thread::sleep_for(time_to_reach_all);
    // A pending signal cannot be taken back, so the next one needs a new process.
    if (const auto pending = pending_signals(process_); pending != 0) {
      pending_ |= pending;
      stop();
      start();
      // `timeout` signals us and then the group: that is one signal, though a second may wait for us by now.
      sigset_t same;
      sigemptyset(&same);
      sigaddset(&same, signal);
      const timespec now{};
      if (pending & bit) sigtimedwait(&same, nullptr, &now);
    }
  }
  return (std::exchange(pending_, pending_ & ~bit) & bit) != 0;
}

}  // namespace repro::process
