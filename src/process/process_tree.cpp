#include "process/process_tree.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "process/reaper.hpp"
#include "repro/error.hpp"

namespace repro::process {
namespace {

constexpr std::array interrupts{SIGINT, SIGTERM, SIGHUP};

volatile std::sig_atomic_t interrupted = 0;

class CaughtInterrupts {
 public:
  CaughtInterrupts() {
    for (std::size_t i = 0; i < interrupts.size(); ++i) {
      handlers_[i] = std::signal(interrupts[i], [](int) { interrupted = 1; });
      if (handlers_[i] == SIG_IGN) std::signal(interrupts[i], SIG_IGN);
    }
  }
  ~CaughtInterrupts() {
    for (std::size_t i = 0; i < interrupts.size(); ++i) std::signal(interrupts[i], handlers_[i]);
  }
  CaughtInterrupts(const CaughtInterrupts&) = delete;
  CaughtInterrupts& operator=(const CaughtInterrupts&) = delete;

 private:
  std::array<sighandler_t, interrupts.size()> handlers_{};
};

class RunningJob {
 public:
  explicit RunningJob(const Job& job) {
    std::array<int, 2> ends{-1, -1};
    reaper_ = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? fork() : -1;
    if (reaper_ == 0) {
      close(ends[0]);
      run_and_reap(job, ends[1], interrupted);
    }
    if (reaper_ < 0) ending_.start_error = errno;
    close(ends[1]);
    socket_ = ends[0];
  }
  ~RunningJob() {
    stop();
    wait();
    close(socket_);
  }
  RunningJob(const RunningJob&) = delete;
  RunningJob& operator=(const RunningJob&) = delete;

  /// Readable once it has ended, until its outcome is taken; -1 after that.
  [[nodiscard]] int socket() const { return reaper_ < 0 ? -1 : socket_; }

  void stop() const { shutdown(socket_, SHUT_WR); }

  Outcome outcome() {
    wait();
    if (ending_.refusal.front() == '\0') return outcome_of(ending_.status, ending_.start_error);
    throw Error(
        fmt::format("{} The command was ended, and your files are as they were. With --in-place, it runs on the real "
                    "files, and may overwrite them.",
                    ending_.refusal.data()));
  }

 private:
  void wait() {
    if (reaper_ < 0) return;
    while (recv(socket_, &ending_, sizeof ending_, MSG_WAITALL) < 0 && errno == EINTR) {
    }
    waitpid(std::exchange(reaper_, -1), nullptr, 0);
  }

  pid_t reaper_ = -1;
  int socket_ = -1;
  Ending ending_;
};

}  // namespace

std::vector<Outcome> run_jobs(const std::vector<Job>& jobs, const std::function<bool(const Outcomes&)>& goes_on) {
  const CaughtInterrupts caught;
  std::deque<RunningJob> running;
  for (const auto& job : jobs) running.emplace_back(job);
  Outcomes ended(jobs.size());
  const auto is_any_left = [&] {
    std::vector<pollfd> sockets;
    for (const auto& job : running) sockets.push_back({job.socket(), POLLIN, 0});
    poll(sockets.data(), sockets.size(), tick_ms);
    for (std::size_t i = 0; i < running.size(); ++i) {
      if (sockets[i].fd < 0 || sockets[i].revents != 0) ended[i] = running[i].outcome();
    }
    return !std::ranges::all_of(ended, [](const auto& outcome) { return outcome.has_value(); });
  };
  while (is_any_left() && interrupted == 0 && goes_on(ended)) {
  }
  for (const auto& job : running) job.stop();
  std::vector<Outcome> outcomes;
  for (auto& job : running) outcomes.push_back(job.outcome());
  if (interrupted != 0) throw Error("interrupted. The command and all that it started have been ended.");
  return outcomes;
}

}  // namespace repro::process
