#include "launch/recording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "common/secrets.hpp"
#include "common/system.hpp"
#include "common/text.hpp"
#include "compare/health.hpp"
#include "launch/injection.hpp"
#include "log/pack.hpp"
#include "repro/error.hpp"

namespace repro::launch {
namespace {

namespace fs = std::filesystem;

bool has_live_writer(const log::Run& run) {
  return std::ranges::any_of(run.streams, [](const log::Stream& stream) {
    return std::ranges::any_of(stream.segments, [](const auto& segment) { return log::is_being_written(*segment); });
  });
}

/// Removes only what recording puts there.
void clear_folder(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(folder, ignored)) {
    const auto name = item.path().filename().string();
    const auto is = [&](const char* pattern) { return matches_glob(pattern, name); };
    if (std::ranges::any_of(std::array{"*-????????????????.h5", "launch-*", "gap-*", "hint-*", ".repro-*"}, is)) {
      fs::remove(item.path(), ignored);
    }
  }
  fs::remove(folder, ignored);
}

/// Making the folder is what claims the output, so that two recordings can't share it.
void claim_folder(const fs::path& folder, const RecordRequest& request) {
  refuse_to_replace(request.output, request.overwrite, "add --force");
  if (request.overwrite) clear_folder(folder);
  std::error_code error;
  if (fs::create_directory(folder, error)) return;
  if (error) {
    throw Error(
        fmt::format("cannot record to {}: {}. Choose a path in a folder that exists, is writable and has space.",
                    request.output.string(), error.message()));
  }
  throw Error(
      fmt::format("{} holds a recording that is still running or was never packed. Choose another path, or add "
                  "--force to replace it.",
                  log::parts_folder(request.output).string()));
}

void save(const log::LaunchFolder& folder, const log::Launch& launch) {
  write_file_atomically(folder.launch_file(), log::launches_to_json({launch}));
}

std::string summarize(const log::Run& run) {
  std::int64_t steps = 0;
  for (const auto& stream : run.streams) steps = std::max(steps, stream.segments.back()->last_step());
  return fmt::format("recorded {}{} to {}", counted(steps, "step"),
                     run.streams.size() > 1 ? fmt::format(" in {} streams", run.streams.size()) : "",
                     run.path.string());
}

void wrap_up(const log::LaunchFolder& folder, const log::Launch& launch, const RecordRequest& request,
             Recording& recording) {
  if (!exists(folder.path)) {
    throw Error(fmt::format("nothing was recorded: {} was removed while the command ran.", folder.path.string()));
  }
  try {
    save(folder, launch);
  } catch (const Error&) {
    // A failure that can't be written down must not pass for success.
    if (launch.failed()) fs::remove(folder.whole_marker());
    throw;
  }
  auto run = log::read_run(folder.path, request.progress);
  run.path = request.output;
  if (const auto problem = compare::emptiness(run)) {
    recording.warnings.push_back("nothing was recorded. " + problem->message + ".");
  } else {
    recording.summary = summarize(run);
  }
  if (has_live_writer(run)) {
    recording.warnings.push_back(
        fmt::format("a child of the command is still training, so its logs stay in {}. Every "
                    "command finds them there.",
                    log::parts_folder(request.output).string()));
    return;
  }
  run.path = log::parts_folder(request.output);
  log::pack(run, request.output, request.overwrite, request.progress);
  run = {};
  clear_folder(folder.path);
}

}  // namespace

Recording record_command(const RecordRequest& request) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  log::Launch launch;
  launch.id = random_id();
  launch.started = std::chrono::nanoseconds(now).count();
  launch.command = masked_command(request.command);
  // Absolute, since the command may change its directory.
  const log::LaunchFolder folder{absolute(log::parts_folder(request.output)), launch.id};
  claim_folder(folder.path, request);

  Recording recording;
  try {
    write_file_atomically(folder.whole_marker(), "");
    save(folder, launch);
    const Injection injection({folder, request.options});
    recording.outcome = run_child(request.command, injection.variables(), [&] {
      // If we are killed, the old log must not be taken for this run's.
      std::error_code ignored;
      if (request.overwrite) fs::remove(request.output, ignored);
    });
  } catch (const std::exception&) {
    clear_folder(folder.path);
    throw;
  }
  if (recording.outcome.start_error != 0) {
    clear_folder(folder.path);
    recording.warnings.push_back(fmt::format("cannot run {}: {}. Give the path of a program, such as ./train.",
                                             request.command.front(), error_text(recording.outcome.start_error)));
    return recording;
  }

  launch.exit_code = recording.outcome.exit_code;
  launch.signal = recording.outcome.signal;
  try {
    wrap_up(folder, launch, request, recording);
  } catch (const std::exception& error) {
    recording.warnings.emplace_back(error.what());
  }
  return recording;
}

}  // namespace repro::launch
