#include "commands/workspace.hpp"

#include <fmt/chrono.h>

#include <fstream>

#include "commands/early_stop.hpp"
#include "commands/recording.hpp"
#include "common/system.hpp"
#include "common/text.hpp"
#include "log/command_text.hpp"
#include "process/process_tree.hpp"

namespace repro::commands {

namespace fs = std::filesystem;

std::vector<std::string> Command::arguments_in(const fs::path& folder) const {
  constexpr std::string_view marker = "{run_dir}";
  const auto path = is_shell_line ? shell_quoted(folder.string()) : folder.string();
  auto words = arguments;
  for (auto& argument : words) {
    for (auto at = argument.find(marker); at != std::string::npos; at = argument.find(marker, at + path.size()))
      argument.replace(at, marker.size(), path);
  }
  if (is_shell_line) words.insert(words.begin(), {"sh", "-c"});
  return words;
}

std::string Command::shown() const {
  return is_shell_line ? log::masked_line(arguments.front()) : log::masked_command(arguments);
}

Workspace::Workspace(std::string_view verb, RerunOptions options)
    : options_(std::move(options)),
      path_(options_.logs / fmt::format("{}-{:%Y%m%d-%H%M%S}-{}", verb,
                                        std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()),
                                        random_id().substr(0, 4))) {
  if (std::error_code error; !fs::create_directories(path_, error)) {
    throw Error(fmt::format("cannot create {}: {}. Give --logs a folder that is writable and has space.",
                            path_.string(), error.message()));
  }
  // Any other folder may hold the user's own files too.
  std::ofstream((options_.logs == RerunOptions().logs ? options_.logs : path_) / ".gitignore") << "*\n";
}

Workspace::~Workspace() {
  if (kept_) return;
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (options_.logs != RerunOptions().logs) return;
  if (std::distance(fs::directory_iterator(options_.logs, ignored), {}) == 1)
    fs::remove(options_.logs / ".gitignore", ignored);
  fs::remove(options_.logs, ignored);
}

Rerun Workspace::run(const Plan& plan) {
  const auto name = fmt::format("{}{}", plan.name, ++runs_);
  Rerun run{path_ / (name + ".h5"), absolute(path_ / name),
            options_.shows_output ? fs::path() : path_ / (name + ".txt")};
  options_.say(fmt::format("run {}: {}", runs_, plan.purpose));
  fs::create_directory(run.folder);
  if (plan.inherits)
    fs::copy(plan.inherits->folder, run.folder, fs::copy_options::recursive | fs::copy_options::copy_symlinks);

  RecordRequest request{plan.command.arguments_in(run.folder), run.log, false, plan.recording,
                        options_.comparing.progress};
  request.run = [&](const log::LaunchFolder& folder, Variables variables) {
    for (const auto& [key, value] : plan.variables) variables[key] = value;
    variables["REPRO_RUN_DIR"] = run.folder;
    EarlyStop early_stop(folder, plan, options_, run);
    return process::run_process_tree(request.command, variables, run.output, [&] { return early_stop.goes_on(); });
  };
  const auto recording = record_command(request);
  if (recording.outcome.start_error != 0) throw NotStarted(recording.warnings.front());
  // That nothing was recorded is for the report to say.
  if (!exists(run.log) && !recording.warnings.empty()) throw Error(recording.warnings.back());
  return run;
}

}  // namespace repro::commands
