#include "process/process_tree.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <sstream>

#include "common/system.hpp"
#include "repro/error.hpp"

namespace repro::process {
namespace {

using namespace std::chrono_literals;

constexpr int tick_ms = 10;
constexpr auto time_to_clean_up = 2s;
constexpr std::array interrupts{SIGINT, SIGTERM, SIGHUP};

volatile std::sig_atomic_t interrupted = 0;

/// What the reaper sends back.
struct Ending {
  int status = 0;
  int start_error = 0;
};

bool is_readable(int descriptor) {
  pollfd request{descriptor, POLLIN, 0};
  return poll(&request, 1, tick_ms) > 0;
}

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

/// Returns whether any child is left.
bool reap(pid_t command, std::optional<int>& status) {
  int its_status = 0;
  pid_t child = 0;
  while ((child = waitpid(-1, &its_status, WNOHANG)) > 0) {
    if (child == command) status = its_status;
  }
  return child == 0;
}

void redirect(const std::filesystem::path& output) {
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (!output.empty()) dup2(open(output.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

/// Orphans come to this process, also those that left their group and session, so it can find and end them all. It
/// hears of our death, by whatever signal, as the socket's end.
[[noreturn]] void run_and_reap(const std::vector<std::string>& command, const Variables& variables,
                               const std::filesystem::path& output, int socket) try {
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGCHLD, SIG_DFL);
  redirect(output);
  Ending ending;
  std::optional<int> status;
  const pid_t child = start_child(command, variables, ending.start_error);
  while (reap(child, status) && !status && !is_readable(socket) && interrupted == 0) {
  }
  const auto patience_ends = std::chrono::steady_clock::now() + time_to_clean_up;
  for (bool asked = false; reap(child, status); asked = true) {
    const bool insist = std::chrono::steady_clock::now() > patience_ends;
    for (const pid_t process : insist || !asked ? descendants() : std::vector<pid_t>())
      kill(process, insist ? SIGKILL : SIGTERM);
    usleep(tick_ms * 1000);
  }
  ending.status = status.value_or(0);
  send(socket, &ending, sizeof ending, MSG_NOSIGNAL);
  _exit(0);
} catch (...) {
  _exit(1);
}

}  // namespace

Outcome run_process_tree(const std::vector<std::string>& command, const Variables& variables,
                         const std::filesystem::path& output, const std::function<bool()>& goes_on) {
  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return {.start_error = errno};
  std::array<sighandler_t, interrupts.size()> handlers{};
  for (std::size_t i = 0; i < interrupts.size(); ++i) {
    handlers[i] = std::signal(interrupts[i], [](int) { interrupted = 1; });
    if (handlers[i] == SIG_IGN) std::signal(interrupts[i], SIG_IGN);
  }
  const pid_t reaper = fork();
  if (reaper == 0) {
    close(ends[0]);
    run_and_reap(command, variables, output, ends[1]);
  }
  Ending ending{SIGKILL, reaper < 0 ? errno : 0};
  close(ends[1]);
  bool stopped = false;
  while (reaper > 0 && !stopped && !is_readable(ends[0])) stopped = interrupted != 0 || !goes_on();
  shutdown(ends[0], SHUT_WR);
  while (read(ends[0], &ending, sizeof ending) < 0 && errno == EINTR) {
  }
  close(ends[0]);
  if (reaper > 0) waitpid(reaper, nullptr, 0);
  for (std::size_t i = 0; i < interrupts.size(); ++i) std::signal(interrupts[i], handlers[i]);
  if (interrupted != 0) throw Error("interrupted. The command and all that it started have been ended.");
  return outcome_of(ending.status, ending.start_error);
}

}  // namespace repro::process
