#include <fmt/format.h>

#include <fstream>
#include <memory>

#include "repro/compare.hpp"
#include "terminal.hpp"
#include "verbs.hpp"

namespace repro::tools {
namespace {

struct Arguments {
  std::vector<std::string> runs;
  DiffOptions options;
  std::int64_t offset = 0;
  std::string streams;
  std::string format = "text";
  std::string output;
};

std::pair<std::string, std::string> split_streams(const std::string& text) {
  const auto colon = text.find(':');
  return {text.substr(0, colon), colon == std::string::npos ? text : text.substr(colon + 1)};
}

/// `-o` names the log in `repro record`, and the report here.
void protect_logs(const std::string& output) {
  std::string start(4, '\0');
  if (std::filesystem::is_regular_file(output)) std::ifstream(output).read(start.data(), std::ssize(start));
  if (start == "\x89HDF")
    throw Error(fmt::format("{} is a log, and the report would replace it. Give -o another path.", output));
}

int run(Arguments& arguments, const CLI::App& command) {
  auto& options = arguments.options;
  if (command.count("--offset") > 0) options.offset = arguments.offset;
  if (command.count("--stream") > 0) options.streams = split_streams(arguments.streams);
  protect_logs(arguments.output);
  ProgressBar progress;
  options.progress = progress.callback();

  const auto report = arguments.runs.size() == 1 ? self_diff(arguments.runs[0], options)
                                                 : diff(arguments.runs[0], arguments.runs[1], options);
  progress.clear();
  emit(arguments.format == "json" ? to_json(report) : to_text(report, arguments.output.empty() && use_colour()),
       arguments.output);
  return exit_code(report.verdict);
}

}  // namespace

Action define_diff(CLI::App& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.description("Say where two recorded runs first differ.");
  command.footer(
      "Examples:\n  repro-diff a.h5 b.h5\n  repro-diff a.h5 b.h5 --ignore 'buffer:*.running_var' --format json\n\n"
      "Exit status: 0 identical, 1 diverged, 2 inconclusive or an error.");
  command.add_option("runs", arguments->runs, "Two logs or folders of logs; one, to check its replicas and restarts")
      ->required()
      ->expected(1, 2)
      ->type_name("LOG");
  command
      .add_option("--ignore", arguments->options.ignore, "Leave out a CHANNEL, NAMES or CHANNEL:NAMES; * and ? match")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->type_name("PATTERN");
  command
      .add_option("--offset", arguments->offset, "B starts from this step of A (by default, found from the weights)")
      ->type_name("N");
  command.add_flag("--common-steps", arguments->options.common_steps, "Let runs of other lengths count as identical");
  command
      .add_option("--stream", arguments->streams, "Compare only these streams; for a trial, also 3, lr=0.01 or match")
      ->type_name("A:B");
  command.add_option("--format", arguments->format, "The form of the report")->check(CLI::IsMember({"text", "json"}));
  command.add_option("-o,--output", arguments->output, "Write the report to a file")->type_name("FILE");
  return [arguments, &command] { return run(*arguments, command); };
}

}  // namespace repro::tools
