// Running a command as if nothing stood between it and the caller.
#pragma once

#include <sys/types.h>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace repro::process {

using Variables = std::map<std::string, std::string>;

struct Outcome {
  std::optional<int> exit_code{};
  std::optional<int> signal{};
  int start_error = 0;  // the error number, where the command could not be started
};

Outcome outcome_of(int wait_status, int start_error);

/// Starts the command with these extra variables, so that it dies if we are killed. `prepare` runs in the child,
/// and `forked` here, before the command has begun. Returns its process id, which must be waited for unless it is -1.
pid_t start_child(const std::vector<std::string>& command, const Variables& variables, int& start_error,
                  const std::function<void()>& prepare = {}, const std::function<void(pid_t)>& forked = {});

/// Runs the command with our standard streams and these extra variables, and waits for it. A signal sent to us
/// reaches it exactly once, and it dies if we are killed. `look` is called many times a second, until it returns false.
Outcome run_child(const std::vector<std::string>& command, const Variables& variables,
                  const std::function<bool()>& look);

/// Ends this process as the command ended.
[[noreturn]] void exit_like(const Outcome& outcome);

}  // namespace repro::process
