// Gives a command and all that it starts files of their own. A seccomp filter stops each thread at the system calls
// that name a file, and we trace it. That needs no privilege and no namespace, and holds for any language and any way
// of linking. If we die, the kernel kills the threads, so that no call gets through unseen.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "overlay/redirector.hpp"

namespace repro::overlay {

/// The methods throw `Error` where the user's files cannot be protected. The command must then be killed.
class Guard {
 public:
  /// Before the command's process is forked.
  explicit Guard(const Plan& plan);
  ~Guard();
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  /// In that process, which goes on only once `attach` has succeeded.
  void submit() const;
  /// The thread that calls this must be the one that waits for the command's threads, and calls `handle`.
  void attach(pid_t command);
  /// For each status that waitpid() gives.
  void handle(pid_t thread, int status);
  /// Once all of them have ended.
  void finish(bool has_succeeded);

 private:
  struct Traced {
    std::uint64_t scratch = 0;
    std::optional<Thread> as_called{};  // in a call that we have changed
    std::function<long(long)> after{};
    bool maps_scratch = false;  // in place of that call
  };

  /// Returns whether the thread must stop again when its call ends.
  bool begin_call(pid_t id, Traced& traced);
  static void end_call(pid_t id, Traced& traced);
  [[nodiscard]] std::set<std::string> open_files() const;

  Redirector redirector_;
  std::array<int, 2> ends_{-1, -1};
  std::unordered_map<pid_t, Traced> threads_;
};

}  // namespace repro::overlay
