#include "commands/judging.hpp"

#include <fmt/format.h>

#include <fstream>

#include "log/command_text.hpp"

namespace repro::commands {

std::string last_line_of(const Rerun& run) {
  std::ifstream file(run.output);
  std::string last;
  for (std::string line; std::getline(file, line);) {
    if (!line.empty()) last = line;
  }
  return log::masked_message(log::with_run_dir_marked(last, run.run_dir().string())).substr(0, 300);
}

void withhold_pass(Report& report, Remark reason) {
  report.reasons.insert(report.reasons.begin(), std::move(reason));
  if (report.verdict != Verdict::diverged) report.verdict = Verdict::inconclusive;
}

Report only_reason(const Report& report, Remark reason) {
  Report bare;
  bare.path_a = report.path_a;
  bare.path_b = report.path_b;
  bare.reasons = {std::move(reason)};
  return bare;
}

diagnose::Examination judge(const std::filesystem::path& earlier, const Rerun& run, const DiffOptions& options,
                            diagnose::With with) {
  // The report names the workspace once.
  const diagnose::Source source{earlier, earlier.parent_path() == run.log.parent_path() ? earlier.filename() : earlier};
  const auto name = run.log.filename().string();
  auto examination = diagnose::examine(
      source, options.models ? std::nullopt : std::optional(diagnose::Source{run.log, name}), options, with);
  auto& report = examination.report;
  if (run.stopped && report.verdict == Verdict::diverged) {
    std::erase_if(report.reasons,
                  [](const Remark& reason) { return reason.id != "unlike-options" && reason.id != "unhashed"; });
    report.left_out.push_back({"stopped", "the rest of the run, which was stopped at its first difference"});
  } else if (run.stopped || run.timed_out) {
    withhold_pass(report, {run.timed_out ? "timeout" : "stopped",
                           fmt::format("the command of {} {}", name,
                                       run.timed_out ? "ran out of time, and was stopped" : "was stopped")});
  }
  const auto failure = std::ranges::find_if(report.reasons, [&](const Remark& it) {
    return it.id == "command-failed" && it.message.find(name) != std::string::npos;
  });
  if (failure != report.reasons.end() && !run.output.empty())
    failure->message += fmt::format("; {} ends with: {}", run.output.filename().string(), last_line_of(run));
  return examination;
}

std::optional<diagnose::Examination> flaw_of(const Rerun& run, const DiffOptions& options) {
  auto examination = judge(run.log, run, {.ignore = options.ignore, .progress = options.progress});
  auto& report = examination.report;
  if (report.verdict == Verdict::identical) return std::nullopt;
  std::erase_if(report.warnings, [](const Remark& warning) { return warning.id == "same-recording"; });
  // A log agrees with itself, which shows nothing.
  Report bare;
  bare.path_a = bare.path_b = report.path_a;
  bare.reasons = std::move(report.reasons);
  if (bare.reasons.size() == 1 && bare.reasons.front().id == "no-steps")
    bare.reasons.front().message += fmt::format(". {}", finished_checkpoint_advice);
  bare.warnings = std::move(report.warnings);
  return diagnose::Examination{std::move(bare)};
}

bool resumed_by_itself(Report& report) {
  const auto resumed = std::ranges::find_if(report.streams, [](const StreamPair& pair) { return pair.offset != 0; });
  const bool a_trains = std::ranges::any_of(report.streams, [](const StreamPair& pair) { return pair.steps_a > 0; });
  const auto has = [&](std::string_view id) { return std::ranges::count(report.reasons, id, &Remark::id) > 0; };
  const bool b_is_idle =
      has("no-steps") && !has("command-failed") && !has("timeout") && (a_trains || report.streams.empty());
  if (resumed == report.streams.end() && !b_is_idle) return false;
  const auto what =
      b_is_idle
          ? fmt::format("{} took no step, as a script does that finds an earlier run's last checkpoint", report.path_b)
          : fmt::format("{} starts from step {} of {}, so the script resumes by itself",
                        resumed->offset > 0 ? resumed->side_b : resumed->side_a, std::abs(resumed->offset),
                        resumed->offset > 0 ? resumed->side_a : resumed->side_b);
  report = only_reason(
      report, {"resumed-by-itself",
               what + ". The runs share their checkpoints, as on a server or under --in-place: have it "
                      "keep them in {run_dir} or $REPRO_RUN_DIR. To check a resume, use --restart or --resume"});
  return true;
}

diagnose::Experiment experiment_of(std::string what, const Report& report) {
  diagnose::Experiment experiment{std::move(what), report.verdict, report.steps_compared, report.first};
  experiment.only_rounding = report.rounding && report.rounding->answer == Rounding::Answer::yes;
  if (!report.reasons.empty()) experiment.reason = report.reasons.front().message;
  return experiment;
}

diagnose::Experiment control_of(std::string what, const Report& control, const Rerun& rerun, const Report& report,
                                const DiffOptions& options) {
  auto experiment = experiment_of(std::move(what), control);
  if (!control.first && control.steps_compared >= report.steps_compared && !flaw_of(rerun, options))
    experiment.verdict = Verdict::identical;
  return experiment;
}

}  // namespace repro::commands
