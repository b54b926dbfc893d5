#include <fmt/format.h>
#include <unistd.h>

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
  command.description("Run a training program as it is, and record it and its children.");
  command.footer("Example:\n  repro record -o a.h5 -- ./train --lr 0.01\n\nThe exit status is the command's.");
  command.add_option("-o,--output", arguments->output, "The log to write")->required()->type_name("FILE");
  command.add_flag("-f,--force", arguments->request.overwrite, "Replace the log if it exists");
  command.add_option("--detail", arguments->detail, "full: a sketch of each tensor, and frozen weights at every step")
      ->check(CLI::IsMember({"default", "full"}));
  // Taken as it stands: as an option's values, CLI11 would take brackets and separators apart.
  command.prefix_command();
  command.usage("Usage: repro record [OPTIONS] -o FILE -- COMMAND...");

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
