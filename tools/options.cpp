#include "options.hpp"

#include <fmt/format.h>

#include <charconv>

#include "common/system.hpp"
#include "common/text.hpp"
#include "compare/diff/runs.hpp"
#include "log/pattern.hpp"
#include "log/replacing.hpp"
#include "terminal.hpp"

namespace repro::tools {
namespace {

const CLI::Range positive(1, std::numeric_limits<int>::max(), "");

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& items,
                      const std::string& description) {
  const auto read = [&items](const std::vector<std::string>& texts) { items = log::patterns_in(texts); };
  return command.add_option_function<std::vector<std::string>>(name, read, description)
      ->allow_extra_args(false)
      ->type_name("PATTERN");
}

/// "90", "5m" or "1h30m", as seconds.
const CLI::Validator duration(
    [](std::string& text) {
      const std::map<std::string, double> units{{"", 1},     {"ms", 1e-3}, {"s", 1},    {"m", 60},
                                                {"min", 60}, {"h", 3600},  {"d", 86400}};
      double seconds = 0;
      for (std::string_view rest = trimmed(text); !rest.empty();) {
        double number = 0;
        const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
        const auto* next = std::find_if(end, rest.end(), is_digit);
        const auto unit = units.find(lowered(trimmed({end, next})));
        if (error != std::errc() || unit == units.end())
          return fmt::format("\"{}\" is no time, such as 90, 5m or 1h30m", text);
        seconds += number * unit->second;
        rest = {next, rest.end()};
      }
      text = fmt::to_string(seconds);
      return std::string();
    },
    "");

void check_replaceable(const std::string& path) {
  if (log::has_content(path) && !report::is_report(read_file(path, report::bytes_that_tell)))
    throw Error(
        fmt::format("{} is no report, and the report would replace it. Give -o another path, or remove it.", path));
}

/// So that nobody has to make the runs again for the rest of a report. Returns where that is to be had.
std::string keep_beside_the_logs(const diagnose::Examination& examination) {
  if (examination.reruns && !examination.reruns->logs.empty()) {
    const std::filesystem::path logs = examination.reruns->logs;
    try {
      write_file_atomically(logs / "report.txt", report::as_text(examination, false));
      write_file_atomically(logs / "report.html", report::as_html(examination));
      return "in report.txt and report.html, beside the logs";
    } catch (const Error& error) {
      warn(error.what());
    }
  }
  return "with --verbose";
}

}  // namespace

// CLI11 would take a leading zero for the sign of an octal number.
const CLI::Validator decimal(
    [](std::string& text) {
      const auto digits = trimmed(text).substr(trimmed(text).starts_with('+') ? 1 : 0);
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
      if (error != std::errc() || end != digits.end())
        return fmt::format("\"{}\" is no whole number, such as 1000", text);
      text = std::to_string(number);
      return std::string();
    },
    "");

void add_recording_options(CLI::App& command, record::Options& options) {
  command
      .add_option_function<std::string>(
          "--detail", [&](const std::string& detail) { options.full_detail = detail == "full"; },
          "full: a sketch of each tensor, and frozen weights at every step")
      ->transform(CLI::IsMember({"default", "full"}, CLI::ignore_case));
  command.add_option("--every", options.every, "Record gradients and state only at every Nth update")
      ->transform(decimal)
      ->check(positive)
      ->type_name("N");
  add_list(command, "--include", options.include,
           "Record only the gradients and state that match NAMES or CHANNEL:NAMES");
  add_list(command, "--exclude", options.exclude, "Do not record a CHANNEL, NAMES or CHANNEL:NAMES; * and ? match");
}

void add_ignore_option(CLI::App& command, DiffOptions& options) {
  add_list(command, "--ignore", options.ignore, "Do not compare a CHANNEL, NAMES or CHANNEL:NAMES; * and ? match");
}

void add_pair_option(CLI::App& command, const std::string& name,
                     std::optional<std::pair<std::string, std::string>>& pair, const std::string& description) {
  const auto read = [&](const std::string& text) {
    const auto colon = text.find(':');
    pair.emplace(trimmed(text.substr(0, colon)), trimmed(text.substr(colon + 1)));
  };
  command.add_option_function<std::string>(name, read, description)->type_name("A:B");
}

void add_tolerance_options(CLI::App& command, DiffOptions& options) {
  const auto tolerance = [&]() -> Tolerance& {
    return options.tolerance ? *options.tolerance : options.tolerance.emplace();
  };
  const auto read = [=](const std::vector<std::string>& texts) {
    for (const auto& text : texts) compare::read_tolerance(text, tolerance());
  };
  auto* given =
      command
          .add_option_function<std::vector<std::string>>(
              "--tolerance", read, "Call the runs close if floats differ by no more than this, as in 1e-4,weight=1e-2")
          ->allow_extra_args(false)
          ->type_name("DISTANCE");
  command
      .add_option_function<std::int64_t>(
          "--horizon", [=](std::int64_t steps) { tolerance().horizon = steps; },
          fmt::format("Hold floats to the tolerance for N steps from the first difference ({})", Tolerance().horizon))
      ->transform(decimal)
      ->needs(given)
      ->type_name("N");
}

void add_rerun_options(CLI::App& command, rerun::Options& options) {
  command.add_option("--steps", options.recording.steps, "End each run after N steps")
      ->transform(decimal)
      ->check(positive)
      ->type_name("N");
  command
      .add_option_function<double>(
          "--timeout", [&](double seconds) { options.timeout = std::chrono::duration<double>(seconds); },
          "Stop a run that takes longer, which is never a pass; also as 5m or 2h")
      ->transform(duration)
      ->check(CLI::Range(1e-3, 1e9, ""))
      ->type_name("SECONDS");
  command
      .add_option_function<std::string>(
          "--logs", [&](const std::string& folder) { options.logs = folder; },
          "Where the runs' folders are made, and kept after a failure (repro-logs)")
      ->type_name("FOLDER");
  command.add_flag("--in-place", options.in_place,
                   "Let the runs change your real files, where they cannot be given files of their own");
  add_ignore_option(command, options.comparing);
  add_recording_options(command, options.recording);
  options.say = warn;
}

void add_interruption_options(CLI::App& command, rerun::Interruption& interruption) {
  command
      .add_flag("--restart", interruption.restarts,
                "Start the same command again, with the files as they stood after a save in mid-run")
      ->excludes("--resume");
  command
      .add_option("--at", interruption.at,
                  "With --restart or --resume: take the files after the save at this step, or the next")
      ->transform(decimal)
      ->check(positive)
      ->type_name("STEP");
}

void Output::add_to(CLI::App& command) {
  const std::vector<std::string> names(report::format_names.begin(), report::format_names.end());
  const auto read_format = [this, names](const std::string& name) {
    chosen = static_cast<report::Format>(std::ranges::find(names, name) - names.begin());
  };
  command
      .add_option_function<std::string>("--format", read_format,
                                        "The form of the report (by the ending of -o, or text)")
      ->transform(CLI::IsMember(names, CLI::ignore_case));
  // Checked before any run is spent. `-o` names the log in `repro record`, and the report here.
  const auto read_file = [this](const std::string& path) {
    if (path == "-") return;
    check_replaceable(path);
    if (!is_directory(std::filesystem::absolute(path).parent_path()))
      throw Error(fmt::format("cannot write the report to {}: there is no such folder. Make it first.", path));
    file = path;
  };
  command
      .add_option_function<std::string>("-o,--output", read_file,
                                        "Write the report to a file, or with - to standard output")
      ->type_name("FILE");
  command.add_flag("-v,--verbose", is_verbose, "Print the whole report, and not only what fits a screen");
}

report::Format Output::format() const {
  using enum report::Format;
  for (const auto& [ending, implied] : {std::pair(".json", json),
                                        {".xml", junit},
                                        {".md", markdown},
                                        {".markdown", markdown},
                                        {".html", html},
                                        {".htm", html}}) {
    if (lowered(file).ends_with(ending)) return chosen.value_or(implied);
  }
  return chosen.value_or(text);
}

int Output::emit(const diagnose::Examination& examination) const {
  const auto whole = keep_beside_the_logs(examination);
  const auto printed = [&](bool colour) {
    return is_verbose ? report::as_text(examination, colour) : report::as_screen(examination, colour, whole);
  };
  // Whoever reads the CI job's output needs the answer too.
  if (examination.reruns && !file.empty()) std::fputs(printed(false).c_str(), stderr);
  // Again, since a program may have written it by now.
  check_replaceable(file);
  const bool is_for_a_screen = file.empty() && format() == report::Format::text;
  tools::emit(is_for_a_screen ? printed(use_colour()) : report::render(examination, format()), file);
  return exit_code(examination.report.verdict);
}

const CLI::Validator log_path(
    [](const std::string& path) {
      return path == "-" ? "a log cannot go to standard output, so give a file, such as a.h5" : std::string();
    },
    "");

std::vector<std::string> trailing_command(const CLI::App& command) {
  auto words = command.remaining();
  if (!words.empty() && words.front() == "--") {
    words.erase(words.begin());
  } else if (!words.empty() && words.front().starts_with('-')) {
    throw CLI::ExtrasError({words.front()});
  }
  if (words.empty()) throw CLI::RequiredError("A command to run, after --,");
  return words;
}

}  // namespace repro::tools
