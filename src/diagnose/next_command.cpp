#include "diagnose/next_command.hpp"

#include <fmt/format.h>

#include "common/secrets.hpp"
#include "common/text.hpp"
#include "compare/diff/runs.hpp"

namespace repro::diagnose {
namespace {

std::string command_of(const log::Run& run) {
  if (!run.launches.empty()) return run.launches.back().command;
  const auto* segment = run.streams.empty() ? nullptr : run.streams.front().segments.back().get();
  const auto own = segment ? segment->environment_at(0)["command"] : "";
  return own.empty() ? "COMMAND" : own;
}

/// Whether B may be meant to compute the same as A in another way.
bool may_be_another_form(const Report& report) {
  const auto is_named = [](const auto& items, std::initializer_list<std::string_view> ids) {
    return std::ranges::any_of(items, [&](const auto& it) { return std::ranges::count(ids, it.id) > 0; });
  };
  return report.split || (report.rounding && report.rounding->answer != Rounding::Answer::no) ||
         is_named(report.warnings, {"renamed-modules"}) ||
         is_named(report.causes, {"model-structure", "device", "device-rng", "precision", "world-size"});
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

std::vector<std::string> next_commands(const Report& report, const log::Run& a, const log::Run* b,
                                       const DiffOptions& options) {
  if (!b && !options.streams && !options.models) {
    return {
        fmt::format("repro show {} --step {}", shell_quoted(a.path.string()), report.first ? report.first->step : 0)};
  }
  std::array lines{command_of(a), command_of(b ? *b : a)};
  for (const auto& [key, in_a, in_b] : b ? report.environment : std::vector<EnvironmentDifference>()) {
    if (key.starts_with('$') && in_a) lines[0] = fmt::format("{}={} {}", key.substr(1), shell_quoted(*in_a), lines[0]);
    if (key.starts_with('$') && in_b) lines[1] = fmt::format("{}={} {}", key.substr(1), shell_quoted(*in_b), lines[1]);
  }
  const auto with_hint = [](std::string command) {
    if (command.find(secret_mark) != std::string::npos)
      command += fmt::format("   # put back what {} hides", secret_mark);
    return command;
  };
  const auto offset = report.streams.empty() ? 0 : report.streams.front().offset;
  if (offset < 0) std::swap(lines[0], lines[1]);
  std::string command = offset == 0 ? "repro explain" : "repro explain --resume";
  command += pair_options(options);
  command += " " + shell_quoted(lines[0]);
  if (lines[1] != lines[0] || offset != 0 || (b && options.streams)) command += " " + shell_quoted(lines[1]);
  std::vector commands{with_hint(command)};
  const bool is_spread_otherwise = b && compare::have_other_layouts(a, *b);
  if (b && !options.streams && offset == 0 && lines[0] != lines[1] &&
      (is_spread_otherwise || may_be_another_form(report))) {
    // Bits that cannot be equal need no explaining.
    if (is_spread_otherwise) commands.clear();
    commands.push_back(with_hint(
        fmt::format("repro check --equivalent {} -- sh -c {}", shell_quoted(lines[1]), shell_quoted(lines[0]))));
  }
  return commands;
}

}  // namespace repro::diagnose
