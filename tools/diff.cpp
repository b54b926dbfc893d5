#include <fmt/format.h>

#include <fstream>
#include <memory>

#include "diagnose/examine.hpp"
#include "report/html.hpp"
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
  std::vector<std::string> tolerance;
  std::int64_t horizon = Tolerance().horizon;
  std::string format = "text";
  std::string output;
};

std::pair<std::string, std::string> split_streams(const std::string& text) {
  const auto colon = text.find(':');
  return {text.substr(0, colon), colon == std::string::npos ? text : text.substr(colon + 1)};
}

/// Each part is a distance, or CHANNEL=DISTANCE.
Tolerance parse_tolerance(const std::vector<std::string>& parts, std::int64_t horizon) {
  Tolerance tolerance{.horizon = horizon};
  for (const auto& part : parts) {
    const auto equals = part.find('=');
    const auto number = part.substr(equals + 1);
    char* end = nullptr;
    const double value = std::strtod(number.c_str(), &end);
    if (number.empty() || *end != '\0')
      throw Error(fmt::format(
          "\"{}\" is no tolerance. Give a relative distance, as in --tolerance 1e-4 or --tolerance 1e-4,weight=1e-2.",
          part));
    (equals == std::string::npos ? tolerance.relative : tolerance.channels[part.substr(0, equals)]) = value;
  }
  return tolerance;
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
  if (command.count("--tolerance") > 0) options.tolerance = parse_tolerance(arguments.tolerance, arguments.horizon);
  protect_logs(arguments.output);
  ProgressBar progress;
  options.progress = progress.callback();

  const auto [report, chart] =
      diagnose::examine(arguments.runs[0], arguments.runs.size() > 1 ? std::optional(arguments.runs[1]) : std::nullopt,
                        options, arguments.format == "html" ? diagnose::With::chart : diagnose::With::report);
  progress.clear();
  emit(arguments.format == "json"   ? to_json(report)
       : arguments.format == "html" ? report::to_html(report, chart)
                                    : to_text(report, arguments.output.empty() && use_colour()),
       arguments.output);
  return exit_code(report.verdict);
}

}  // namespace

Action define_diff(CLI::App& command) {
  const auto arguments = std::make_shared<Arguments>();
  command.description("Say where two recorded runs first differ, why, and how to fix it.");
  command.footer(
      "Examples:\n  repro-diff a.h5 b.h5\n  repro-diff a.h5 b.h5 --ignore 'buffer:*.running_var' --format json\n\n"
      "Exit status: 0 identical or close, 1 diverged, 2 inconclusive or an error.");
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
  auto* tolerance = command
                        .add_option("--tolerance", arguments->tolerance,
                                    "Call the runs close if floats differ by no more than this, as in 1e-4,weight=1e-2")
                        ->allow_extra_args(false)
                        ->delimiter(',')
                        ->type_name("DISTANCE");
  command
      .add_option("--horizon", arguments->horizon, "Hold floats to the tolerance for N steps from the first difference")
      ->needs(tolerance)
      ->capture_default_str()
      ->type_name("N");
  command.add_option("--format", arguments->format, "The form of the report")
      ->check(CLI::IsMember({"text", "json", "html"}));
  command.add_option("-o,--output", arguments->output, "Write the report to a file")->type_name("FILE");
  return [arguments, &command] { return run(*arguments, command); };
}

}  // namespace repro::tools
