#pragma once

#include <sys/types.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace repro::test {

/// An empty folder that is the current one for as long as this lives.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

 private:
  std::filesystem::path before_;
  std::filesystem::path path_;
};

/// Sets an environment variable for as long as it lives.
struct Setting {
  Setting(const char* variable, const char* value) : name(variable) { setenv(name, value, 1); }
  ~Setting() { unsetenv(name); }
  const char* name;
};

struct Result {
  int status = -1;  // -1 where a signal ended it
  int signal = 0;
  std::string out;
  std::string err;
};

/// A command in a process group of its own, which is killed at the end.
class Process {
 public:
  explicit Process(const std::vector<std::string>& command);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] pid_t id() const { return id_; }
  /// Reads standard output until it holds `text`; false where it ends first.
  bool wait_for_output(const std::string& text);
  /// Waits until the process has ended, and all that share its output.
  Result finish();

 private:
  bool read_more();

  pid_t id_ = -1;
  int out_ = -1;
  int err_ = -1;
  Result result_;
};

Result run(const std::vector<std::string>& command);
/// Runs a line of bash, with `repro` and `repro-diff` on PATH.
Result shell(const std::string& line);
/// Runs `repro record --force -o LOG -- COMMAND`.
Result record(const std::string& log, const std::vector<std::string>& command);

std::vector<std::string> lines_of(const std::string& text);
/// With each run of white space as one space, so that tests don't depend on where lines wrap.
std::string unwrapped(const std::string& text);

}  // namespace repro::test
