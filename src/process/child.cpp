#include "process/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "process/group_signals.hpp"

namespace repro::process {
namespace {

/// All but those for job control, which stop us together with the command, and our own faults.
sigset_t relayed_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int own : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&signals, own);
  return signals;
}

[[noreturn]] void become(const std::vector<std::string>& command, const Variables& variables, pid_t parent,
                         int errors) {
  // SIGKILL cannot be relayed, and whoever sends it means the command.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) std::raise(SIGKILL);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const auto& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  [[maybe_unused]] const auto written = write(errors, &error, sizeof error);
  _exit(127);
}

int relay_until_exit(pid_t child, const sigset_t& signals, GroupSignals& group_signals,
                     const std::function<bool()>& look) {
  constexpr timespec between_looks{0, 20'000'000};
  for (bool looks = true;;) {
    looks = looks && look();
    siginfo_t sent{};
    if (sigtimedwait(&signals, &sent, looks ? &between_looks : nullptr) < 0) continue;
    if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
    if (sent.si_signo == SIGCHLD || sent.si_pid == getpid()) continue;
    const bool reached_the_group = group_signals.also_got(sent.si_signo);
    if (!reached_the_group || getpgid(child) != getpgrp()) kill(child, sent.si_signo);
  }
}

}  // namespace

Outcome outcome_of(int wait_status, int start_error) {
  if (WIFSIGNALED(wait_status)) return {std::nullopt, WTERMSIG(wait_status), start_error};
  return {WEXITSTATUS(wait_status), std::nullopt, start_error};
}

pid_t start_child(const std::vector<std::string>& command, const Variables& variables, int& start_error,
                  const std::function<void()>& prepare, const std::function<void(pid_t)>& forked) {
  std::array<int, 2> errors{-1, -1};
  const pid_t parent = getpid();
  const pid_t child = pipe2(errors.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child == 0) {
    if (prepare) prepare();
    become(command, variables, parent, errors[1]);
  }
  if (child < 0) start_error = errno;
  close(errors[1]);
  if (child > 0 && forked) forked(child);
  while (child > 0 && read(errors[0], &start_error, sizeof start_error) < 0 && errno == EINTR) {
  }
  close(errors[0]);
  return child;
}

Outcome run_child(const std::vector<std::string>& command, const Variables& variables,
                  const std::function<bool()>& look) {
  // Signals are blocked and waited for, never handled, so that the command inherits what we inherited.
  const auto signals = relayed_signals();
  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &signals, &inherited_mask);
  const auto inherited_child_handling = std::signal(SIGCHLD, SIG_DFL);

  int start_error = 0;
  int status = 0;
  const pid_t child = start_child(command, variables, start_error, [&] {
    std::signal(SIGCHLD, inherited_child_handling);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
  });
  if (child > 0) {
    GroupSignals group_signals;
    status = relay_until_exit(child, signals, group_signals, look);
  }

  // What was meant for the command must not end us before the log is packed.
  for (const timespec now{}; sigtimedwait(&signals, nullptr, &now) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
  return outcome_of(status, start_error);
}

void exit_like(const Outcome& outcome) {
  std::fflush(nullptr);
  if (outcome.start_error != 0) std::exit(outcome.start_error == ENOENT ? 127 : 126);
  if (!outcome.signal) std::exit(outcome.exit_code.value_or(0));
  // Our own core file would replace the command's.
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(*outcome.signal, SIG_DFL);
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_UNBLOCK, &all, nullptr);
  std::raise(*outcome.signal);
  std::exit(128 + *outcome.signal);
}

}  // namespace repro::process
