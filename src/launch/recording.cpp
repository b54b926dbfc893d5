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

bool names_folder(const fs::path& output) {
  return is_directory(output) || (!exists(output) && output.extension() != ".h5" && output.extension() != ".hdf5");
}

bool has_live_writer(const log::Run& run) {
  return std::ranges::any_of(run.streams, [](const log::Stream& stream) {
    return std::ranges::any_of(stream.segments, [](const auto& segment) { return log::is_being_written(*segment); });
  });
}

/// Removes only what recording puts there.
void clear_folder(const fs::path& folder) {
  const std::string id(16, '?');
  const std::array patterns{"*-" + id + "-" + id + ".h5", "launch-" + id + ".*",    "gap-" + id + "-*.txt",
                            "hint-" + id + "-*.txt",      "aside-" + id + "-*.txt", ".repro-" + id + ".tmp"};
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(folder, ignored)) {
    const auto name = item.path().filename().string();
    if (std::ranges::any_of(patterns, [&](const auto& pattern) { return matches_glob(pattern, name); }))
      fs::remove(item.path(), ignored);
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

/// A folder is shared, by the machines of one job and by its restarts.
void join_folder(const fs::path& folder, const RecordRequest& request) {
  if (request.overwrite) clear_folder(folder);
  std::error_code error;
  fs::create_directories(folder, error);
  if (is_directory(folder)) return;
  throw Error(fmt::format("cannot record into {}: {}. Choose a folder that is writable and has space.",
                          request.output.string(), error.message()));
}

/// Removes what a launch that never ran has left.
void withdraw(const log::LaunchFolder& folder) {
  std::error_code ignored;
  for (const auto& item : fs::directory_iterator(folder.path, ignored)) {
    if (item.path().filename().string().find(folder.launch) != std::string::npos) fs::remove(item.path(), ignored);
  }
  fs::remove(folder.path, ignored);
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
  // In a shared folder, the logs of other machines may still be written, and can then not be read over NFS.
  auto run = log::read_launch(folder, request.progress);
  run.path = request.output;
  if (compare::is_cut(run)) run.launches.at(0).cut = true;
  if (const auto problem = compare::emptiness(run)) {
    recording.warnings.push_back("nothing was recorded. " + problem->message + ".");
  } else {
    recording.summary = summarize(run);
  }
  if (names_folder(request.output)) return;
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
  const bool shared = names_folder(request.output);
  const log::LaunchFolder folder{absolute(shared ? request.output : log::parts_folder(request.output)), launch.id};
  shared ? join_folder(folder.path, request) : claim_folder(folder.path, request);

  Recording recording;
  try {
    write_file_atomically(folder.whole_marker(), "");
    save(folder, launch);
    const Injection injection({folder, request.options});
    recording.outcome = request.run ? request.run(folder, injection.variables())
                                    : run_child(request.command, injection.variables(), [&] {
                                        // If we are killed, the old log must not be taken for this run's.
                                        std::error_code ignored;
                                        if (request.overwrite && !shared) fs::remove(request.output, ignored);
                                      });
  } catch (const std::exception&) {
    withdraw(folder);
    throw;
  }
  if (recording.outcome.start_error != 0) {
    withdraw(folder);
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
