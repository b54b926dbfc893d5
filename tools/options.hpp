// Options that several verbs share. Each struct must outlive the command that it is added to.
#pragma once

#include <CLI/CLI.hpp>

#include "report/render.hpp"
#include "rerun/interruption.hpp"

namespace repro::tools {

/// Takes a whole number as people write it: 010 is ten.
extern const CLI::Validator decimal;
/// For where a log is written.
extern const CLI::Validator log_path;

/// --detail, --every, --include and --exclude.
void add_recording_options(CLI::App& command, record::Options& options);

void add_ignore_option(CLI::App& command, DiffOptions& options);
/// Takes A:B, or one name for both.
void add_pair_option(CLI::App& command, const std::string& name,
                     std::optional<std::pair<std::string, std::string>>& pair, const std::string& description);
/// --tolerance and --horizon.
void add_tolerance_options(CLI::App& command, DiffOptions& options);

/// --steps, --timeout, --logs and --in-place, beside the recording options and --ignore.
void add_rerun_options(CLI::App& command, rerun::Options& options);

/// --restart and --at. The command must have --resume already.
void add_interruption_options(CLI::App& command, rerun::Interruption& interruption);

/// --format, -o and --verbose.
struct Output {
  std::optional<report::Format> chosen;
  std::string file;
  bool is_verbose = false;

  void add_to(CLI::App& command);
  [[nodiscard]] report::Format format() const;
  /// Writes the report, and returns the exit code of its verdict.
  [[nodiscard]] int emit(const diagnose::Examination& examination) const;
};

/// What follows `--`, as it stands. The command must be a `prefix_command`: as an option's values, CLI11 would take
/// brackets and separators apart.
std::vector<std::string> trailing_command(const CLI::App& command);

}  // namespace repro::tools
