// The folder in which `repro check` and `repro explain` run a command again and again.
#pragma once

#include <chrono>

#include "commands/changes.hpp"
#include "overlay/saves.hpp"
#include "process/process_tree.hpp"
#include "record/options.hpp"

namespace repro::commands {

/// In any argument, `{run_dir}` stands for the run's own folder.
struct Command {
  std::vector<std::string> arguments;
  bool is_shell_line = false;

  static Command from_shell_line(std::string line) { return {{std::move(line)}, true}; }
  /// What to run, where this is the run's own folder.
  [[nodiscard]] std::vector<std::string> arguments_in(const std::filesystem::path& folder) const;
  /// As one line for a shell, with all but its harmless values masked.
  [[nodiscard]] std::string shown() const;
};

struct RerunOptions {
  std::filesystem::path logs = "repro-logs";
  std::optional<std::chrono::duration<double>> timeout{};  // of each run
  record::Options recording{};
  DiffOptions comparing{};
  bool shows_output = false;
  bool in_place = false;  // the runs change the user's real files
  std::function<void(std::string_view)> say = [](std::string_view) {};
};

struct Rerun {
  std::filesystem::path log;
  overlay::RunFolder folder;
  std::filesystem::path seen_as;  // that folder, for the program
  std::filesystem::path output;   // empty where it was shown
  overlay::Account account{};
  bool timed_out = false;
  bool stopped = false;  // at its first difference

  /// What `{run_dir}` has stood for.
  [[nodiscard]] std::filesystem::path run_dir() const { return overlay::RunFolder{seen_as}.run_dir(); }
};

struct Plan {
  std::string purpose;
  Command command;
  record::Options recording;
  Variables variables{};
  const Rerun* inherits = nullptr;       // it starts with that run's files: those that it kept, or else its last
  std::filesystem::path held_to{};       // it is stopped where it leaves this log
  std::optional<std::int64_t> offset{};  // the step of that log from which it is meant to start
  std::string_view name = "run";         // of its log and folder, before its number
  bool notes_saves = false;
  std::optional<overlay::WantedSave> keeps{};  // the files as they stand after this
};

/// The command cannot be run at all.
struct NotStarted : Error {
  using Error::Error;
};

class Workspace {
 public:
  Workspace(std::string_view verb, RerunOptions options);
  /// Removes everything, unless `keep` was called.
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// Runs and records it.
  Rerun run(const Plan& plan);
  /// Makes the run's folder, and returns what is to be started there.
  [[nodiscard]] std::pair<Rerun, process::Job> prepare(const Plan& plan, const std::string& name) const;
  void keep() { kept_ = true; }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int runs() const { return runs_; }

 private:
  RerunOptions options_;
  std::filesystem::path path_;
  int runs_ = 0;
  bool kept_ = false;
};

}  // namespace repro::commands
