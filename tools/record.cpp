#include <fmt/format.h>
#include <unistd.h>

#include <limits>
#include <memory>

#include "common/system.hpp"
#include "common/text.hpp"
#include "launch/recording.hpp"
#include "terminal.hpp"
#include "verbs.hpp"

namespace repro::tools {

Action define_record(CLI::App& command) {
  struct Arguments {
    launch::RecordRequest request;
    std::string output;
    std::string detail = "default";
  };
  const auto arguments = std::make_shared<Arguments>();
  command.description("Run the COMMAND that follows -- as it is, and record it and its children.");
  command.footer(
      "Example:\n  repro record -o a.h5 -- ./train --lr 0.01\n  repro record -o run/ -- torchrun --nproc-per-node 2 "
      "train.py\n\nThe exit status is the command's.");
  command
      .add_option("-o,--output", arguments->output, "A log (*.h5), or a folder that machines and restarts can share")
      ->required()
      ->type_name("PATH");
  command.add_flag("-f,--force", arguments->request.overwrite, "Replace what was recorded there before");
  command.add_option("--detail", arguments->detail, "full: a sketch of each tensor, and frozen weights at every step")
      ->check(CLI::IsMember({"default", "full"}));
  auto& options = arguments->request.options;
  command.add_option("--every", options.every, "Record gradients and state only at every Nth update")
      ->check(CLI::Range(1, std::numeric_limits<int>::max(), ""))
      ->type_name("N");
  command
      .add_option("--include", options.include, "Record only the gradients and state that match NAMES or CHANNEL:NAMES")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("PATTERN");
  command.add_option("--exclude", options.exclude, "Leave out a CHANNEL, NAMES or CHANNEL:NAMES; * and ? match")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("PATTERN");
  // Taken as it stands: as an option's values, CLI11 would take brackets and separators apart.
  command.prefix_command();

  return [arguments, &command]() -> int {
    auto& request = arguments->request;
    request.command = command.remaining();
    if (!request.command.empty() && request.command.front() == "--") {
      request.command.erase(request.command.begin());
    } else if (!request.command.empty() && request.command.front().starts_with('-')) {
      throw CLI::ExtrasError({request.command.front()});
    }
    if (request.command.empty()) throw CLI::RequiredError("A command to run, after --,");
    if (arguments->output.empty()) throw CLI::RequiredError("A path for --output");
    request.output = arguments->output;
    request.options.full_detail = arguments->detail == "full";
    ProgressBar progress;
    request.progress = progress.callback();

    const auto recording = launch::record_command(request);
    progress.clear();
    for (const auto& warning : recording.warnings) warn(warning);
    // Only a person gets this: a script sees the command's own output and nothing else.
    if (!recording.summary.empty() && isatty(STDERR_FILENO) != 0) {
      warn(fmt::format("{}. Next: repro-diff {} OTHER.h5", recording.summary, shell_quoted(arguments->output)));
    }
    launch::exit_like(recording.outcome);
  };
}

}  // namespace repro::tools
