#include "diagnose/next_command.hpp"

#include <fmt/format.h>

#include "common/secrets.hpp"
#include "common/text.hpp"

namespace repro::diagnose {
namespace {

std::string command_of(const log::Run& run) {
  if (!run.launches.empty()) return run.launches.back().command;
  const auto* segment = run.streams.empty() ? nullptr : run.streams.front().segments.back().get();
  const auto own = segment ? segment->environment_at(0)["command"] : "";
  return own.empty() ? "COMMAND" : own;
}

}  // namespace

std::string pair_options(const DiffOptions& options) {
  std::string text;
  for (const auto& [option, pair] : {std::pair("--stream", options.streams), {"--model", options.models}}) {
    if (pair) text += fmt::format(" {} {}", option, shell_quoted(pair->first + ":" + pair->second));
  }
  for (const auto& pattern : options.ignore) text += " --ignore " + shell_quoted(pattern);
  return text;
}

std::string next_command(const Report& report, const log::Run& a, const log::Run* b, const DiffOptions& options) {
  if (!b && !options.streams && !options.models) {
    return fmt::format("repro show {} --step {}", shell_quoted(a.path.string()), report.first ? report.first->step : 0);
  }
  std::array lines{command_of(a), command_of(b ? *b : a)};
  for (const auto& [key, in_a, in_b] : b ? report.environment : std::vector<EnvironmentDifference>()) {
    if (key.starts_with('$') && in_a) lines[0] = fmt::format("{}={} {}", key.substr(1), shell_quoted(*in_a), lines[0]);
    if (key.starts_with('$') && in_b) lines[1] = fmt::format("{}={} {}", key.substr(1), shell_quoted(*in_b), lines[1]);
  }
  const auto offset = report.streams.empty() ? 0 : report.streams.front().offset;
  if (offset < 0) std::swap(lines[0], lines[1]);
  std::string command = offset == 0 ? "repro explain" : "repro explain --resume";
  command += pair_options(options);
  command += " " + shell_quoted(lines[0]);
  if (lines[1] != lines[0] || offset != 0 || (b && options.streams)) command += " " + shell_quoted(lines[1]);
  if (command.find(secret_mark) != std::string::npos)
    command += fmt::format("   # put back what {} hides", secret_mark);
  return command;
}

}  // namespace repro::diagnose
