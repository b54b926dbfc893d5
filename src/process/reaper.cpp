#include "process/reaper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <sstream>
#include <thread>

#include "common/guard_calls.hpp"
#include "common/system.hpp"
#include "overlay/guard.hpp"

namespace repro::process {
namespace {

using namespace std::chrono_literals;

constexpr auto time_to_clean_up = 2s;

std::vector<pid_t> descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code ignored;
  for (std::filesystem::directory_iterator item("/proc", ignored), end; item != end; item.increment(ignored)) {
    const auto id = static_cast<pid_t>(std::strtol(item->path().filename().c_str(), nullptr, 10));
    const auto stat = id > 0 ? read_file(item->path() / "stat") : "";
    // The state and the parent follow the name, which may hold anything.
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    if (pid_t parent = 0; fields >> state >> parent) children.emplace(parent, id);
  }
  std::vector<pid_t> found{getpid()};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child) found.push_back(child->second);
  }
  return {found.begin() + 1, found.end()};
}

void redirect(const std::filesystem::path& output) {
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (!output.empty()) dup2(open(output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

/// System calls come in bursts, as when torch is imported, and waking an idle processor takes longer than serving one.
/// So this stays awake for a moment after each, unless something else wants the processor.
pid_t next_event(int& status) {
  constexpr auto time_awake = 200us;
  for (const auto end = std::chrono::steady_clock::now() + time_awake; std::chrono::steady_clock::now() < end;) {
    if (const pid_t thread = waitpid(-1, &status, __WALL | WNOHANG); thread != 0) return thread;
    std::this_thread::yield();
  }
  return waitpid(-1, &status, __WALL);
}

class Reaper {
 public:
  void run(const Job& job, const std::function<bool()>& is_stopped) {
    auto variables = job.variables;
    if (job.files) {
      guard_.emplace(*job.files);
      variables[guarded_variable] = "1";
    }
    const auto submit = [&] {
      if (guard_) guard_->submit();
    };
    std::thread waiter;
    const auto wait = [&](pid_t command) {
      // A copy that goes past `ulimit -f` is then refused in words. The command has its own setting by now.
      std::signal(SIGXFSZ, SIG_IGN);
      waiter = std::thread([this, command] { wait_for_all(command); });
    };
    if (start_child(job.command, variables, ending.start_error, submit, wait) < 0) return;
    while (!has_ended_ && !is_stopped()) {
    }
    end_the_rest();
    waiter.join();
    if (guard_) guard_->finish(ending.status == 0 && !is_refused_);
  }

  void refuse(std::string_view why) {
    if (!is_refused_.exchange(true)) why.copy(ending.refusal.data(), ending.refusal.size() - 1);
    has_ended_ = true;
  }

  Ending ending;

 private:
  /// After a refusal, each thread stays where it has stopped until it is killed.
  void guarded(const auto& action) try {
    if (guard_ && !is_refused_) action();
  } catch (const std::exception& error) {
    refuse(error.what());
  }

  void wait_for_all(pid_t command) {
    guarded([&] { guard_->attach(command); });
    if (is_refused_) kill(command, SIGKILL);
    int status = 0;
    for (pid_t thread = 0; (thread = next_event(status)) > 0 || errno == EINTR;) {
      if (thread > 0) guarded([&] { guard_->handle(thread, status); });
      if (thread != command || WIFSTOPPED(status) || has_status_) continue;
      ending.status = status;
      has_ended_ = has_status_ = true;
    }
    is_alone_ = true;
  }

  void end_the_rest() const {
    const auto patience_ends = std::chrono::steady_clock::now() + time_to_clean_up;
    for (bool asked = false; !is_alone_; asked = true) {
      const bool insist = is_refused_ || std::chrono::steady_clock::now() > patience_ends;
      for (const pid_t process : insist || !asked ? descendants() : std::vector<pid_t>())
        kill(process, insist ? SIGKILL : SIGTERM);
      usleep(tick_ms * 1000);
    }
  }

  std::optional<overlay::Guard> guard_;
  bool has_status_ = false;
  std::atomic<bool> has_ended_ = false;
  std::atomic<bool> is_refused_ = false;
  std::atomic<bool> is_alone_ = false;
};

}  // namespace

void run_and_reap(const Job& job, int socket, const volatile std::sig_atomic_t& interrupted) {
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGCHLD, SIG_DFL);
  redirect(job.output);
  Reaper reaper;
  try {
    reaper.run(job, [&] {
      pollfd request{socket, POLLIN, 0};
      return poll(&request, 1, tick_ms) > 0 || interrupted != 0;
    });
  } catch (const std::exception& error) {
    reaper.refuse(error.what());
  }
  send(socket, &reaper.ending, sizeof reaper.ending, MSG_NOSIGNAL);
  _exit(0);
}

}  // namespace repro::process
