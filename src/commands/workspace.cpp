#include "commands/workspace.hpp"

#include <fmt/chrono.h>

#include <fstream>

#include "commands/early_stop.hpp"
#include "commands/recording.hpp"
#include "commands/trackers.hpp"
#include "common/system.hpp"
#include "common/text.hpp"
#include "log/command_text.hpp"

namespace repro::commands {

namespace fs = std::filesystem;

constexpr std::string_view spares = ".spares";
constexpr std::string_view ignore_all = "*\n";

std::vector<std::string> Command::arguments_in(const fs::path& folder) const {
  const auto path = is_shell_line ? shell_quoted(folder.string()) : folder.string();
  auto words = arguments;
  for (auto& argument : words) argument = replaced(argument, log::run_dir_marker, path);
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
  const auto ignore = (options_.logs == RerunOptions().logs ? options_.logs : path_) / ".gitignore";
  if (!exists(ignore)) std::ofstream(ignore) << ignore_all;
  if (const auto warning = online_trackers()) options_.say(*warning);
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(path_ / spares, ignored);
  if (kept_) return;
  fs::remove_all(path_, ignored);
  if (options_.logs != RerunOptions().logs) return;
  const auto ignore = options_.logs / ".gitignore";
  if (std::distance(fs::directory_iterator(options_.logs, ignored), {}) == 1 && read_file(ignore) == ignore_all)
    fs::remove(ignore, ignored);
  fs::remove(options_.logs, ignored);
}

std::pair<Rerun, process::Job> Workspace::prepare(const Plan& plan, const std::string& name) const {
  const auto workspace = canonical(path_);
  const overlay::RunFolder folder{workspace / name};
  const auto* earlier = plan.inherits;
  // A checkpoint may hold its own path, so a run that resumes must find it there.
  const Rerun run{path_ / (name + ".h5"), folder, earlier && !options_.in_place ? earlier->seen_as : folder.path,
                  options_.shows_output ? fs::path() : path_ / (name + ".txt")};
  const auto run_dir = run.run_dir();
  process::Job job{plan.command.arguments_in(run_dir), offline_trackers(), run.output};
  for (const auto& [key, value] : plan.variables) job.variables[key] = value;
  job.variables["REPRO_RUN_DIR"] = run_dir;
  create_directories(earlier ? folder.path : folder.run_dir());
  if (options_.in_place) {
    constexpr auto whole = fs::copy_options::recursive | fs::copy_options::copy_symlinks;
    if (earlier) fs::copy(earlier->folder.run_dir(), folder.run_dir(), whole);
    return {run, job};
  }

  const auto unlisted = options_.logs == RerunOptions().logs ? workspace.parent_path() : workspace;
  auto& files = job.files.emplace(folder, run.seen_as, workspace, unlisted, workspace / spares, std::nullopt,
                                  plan.notes_saves, plan.keeps);
  if (earlier) files.inherits = earlier->account.kept_save ? earlier->folder.after_save() : earlier->folder;
  // LeakSanitizer traces its own process, and fails the program where that is traced already.
  job.variables["LSAN_OPTIONS"] = environment_variable("LSAN_OPTIONS") + ":detect_leaks=0";
  return {run, job};
}

Rerun Workspace::run(const Plan& plan) {
  Rerun run;
  process::Job job;
  std::tie(run, job) = prepare(plan, fmt::format("{}{}", plan.name, ++runs_));
  options_.say(fmt::format("run {}: {}", runs_, plan.purpose));

  RecordRequest request{job.command, run.log, false, plan.recording, options_.comparing.progress};
  request.run_dir = run.run_dir();
  request.run = [&](const log::LaunchFolder& folder, const Variables& variables) {
    job.variables.insert(variables.begin(), variables.end());
    EarlyStop early_stop(folder, plan, options_, run);
    return process::run_jobs({job}, [&](const auto&) { return early_stop.goes_on(); }).front();
  };
  const auto recording = record_command(request);
  if (recording.outcome.start_error != 0) throw NotStarted(recording.warnings.front());
  // That nothing was recorded is for the report to say.
  if (!exists(run.log) && !recording.warnings.empty()) throw Error(recording.warnings.back());
  run.account = overlay::Account::read(run.folder);
  return run;
}

}  // namespace repro::commands
