#include "commands/check.hpp"

#include <fmt/format.h>

#include <set>

#include "commands/judging.hpp"
#include "common/text.hpp"
#include "log/pack.hpp"
#include "log/replacing.hpp"

namespace repro::commands {
namespace {

namespace fs = std::filesystem;
using diagnose::Examination;

bool passes(const Report& report) { return exit_code(report.verdict) == 0; }

void keep_worse(std::optional<Examination>& so_far, Examination next) {
  if (!so_far || so_far->report.verdict != Verdict::close || next.report.verdict != Verdict::identical)
    so_far = std::move(next);
}

/// A run is recorded as its baseline was, unless the command line says otherwise.
void adopt_options(record::Options& options, const fs::path& baseline) {
  if (!exists(baseline)) {
    throw Error(
        fmt::format("the baseline {0} does not exist. Make it with `repro check --baseline {0} --update -- COMMAND`, "
                    "and commit it.",
                    baseline.string()));
  }
  const auto run = log::read_run(baseline);
  if (run.streams.empty())
    throw Error(fmt::format("the baseline {} has no steps. Make it anew with --update.", baseline.string()));
  auto adopted = record::Options::from_facts(
      [&](std::string_view name) { return run.streams.front().segments.front()->header(name); });
  if (options.steps == 0) options.steps = adopted.steps;
  adopted.override_with(options);
  options = adopted;
}

class Check {
 public:
  explicit Check(const CheckRequest& request)
      : request_(&request), options_(request.options.comparing), workspace_("check", request.options) {
    reruns_.title = request.command.shown();
    // Of runs of other lengths, `hold_lengths` passes only those that --steps has cut.
    options_.common_steps = request.options.recording.steps > 0;
  }

  Examination run() {
    auto result = compare_all();
    reruns_.runs = workspace_.runs();
    if (!passes(result.report)) {
      workspace_.keep();
      reruns_.logs = workspace_.path().string();
    }
    result.reruns = std::move(reruns_);
    return result;
  }

 private:
  [[nodiscard]] Plan plan(std::string purpose, fs::path held_to = {}) const {
    return {std::move(purpose), request_->command, request_->options.recording, {}, nullptr, std::move(held_to)};
  }

  [[nodiscard]] bool has_baseline() const { return !request_->baseline.empty() && !request_->update; }

  Examination compare_all() {
    const auto& baseline = request_->baseline;
    auto first_plan = has_baseline() ? plan("against " + baseline.string(), baseline) : plan("the first");
    request_->interruption.prepare(first_plan);
    const auto first = workspace_.run(first_plan);
    auto result = has_baseline() ? compared("run 1 against the baseline", baseline, first) : flaw_of(first, options_);
    if (result && has_baseline() && result->report.verdict == Verdict::diverged && !request_->bisects)
      say_what_changed(result->report, first);
    const auto goes_on = [&] { return !result || passes(result->report); };

    const int runs =
        request_->runs.value_or(has_baseline() || (request_->resume && !request_->update && !request_->vary) ? 1 : 2);
    const auto& reference = has_baseline() ? baseline : first.log;
    for (int number = 2; number <= runs && goes_on(); ++number) {
      const auto next = workspace_.run(plan("the same again", reference));
      keep_worse(result, compared(fmt::format("run {} against {}", number, has_baseline() ? "the baseline" : "run 1"),
                                  reference, next));
      if (!result || result->report.verdict != Verdict::diverged) continue;
      reruns_.changed = diagnose::Changed::not_repeatable;
      reruns_.next = {"repro explain " + shell_quoted(request_->command.shown())};
    }
    if (const auto& resume = request_->resume; resume && goes_on()) keep_worse(result, check_resume(first, *resume));
    if (!result) throw Error("one run shows nothing. Give --runs 2 or more, --baseline, --restart or --resume.");
    if (goes_on() && request_->vary) vary(first, result->chart.environment);
    if (goes_on() && request_->update) update(result->report, first);
    if (result->report.verdict == Verdict::diverged) {
      // The last line is the one to run.
      reruns_.next.insert(reruns_.next.begin(),
                          fmt::format("repro-diff {} {} --format html -o report.html",
                                      shell_quoted(result->report.path_a), shell_quoted(result->report.path_b)));
    }
    return std::move(*result);
  }

  void hold_lengths(Report& report) const {
    const auto limit = request_->options.recording.steps;
    for (const auto& pair : report.streams) {
      const bool was_cut = pair.steps_b == limit && pair.steps_b + pair.offset < pair.steps_a;
      if (limit == 0 || pair.steps_a == pair.steps_b + pair.offset || was_cut ||
          (pair.offset > 0 && pair.steps_a == limit && pair.steps_b + pair.offset > limit) || !passes(report))
        continue;
      withhold_pass(report, {"lengths", fmt::format("{} ends at step {}, and {} at step {}", pair.side_a, pair.steps_a,
                                                    pair.side_b, pair.steps_b + pair.offset)});
    }
  }

  Examination compared(std::string what, const fs::path& earlier, const Rerun& run) {
    auto result = judge(earlier, run, options_, diagnose::With::chart);
    hold_lengths(result.report);
    // Against a baseline, a run with no steps has had no earlier one to resume from.
    if ((workspace_.runs() > 1 || !result.report.streams.empty()) && resumed_by_itself(result.report))
      result.chart = {};
    std::erase_if(result.report.environment, [&](const EnvironmentDifference& row) {
      return row.key == "command" && earlier != request_->baseline;
    });
    reruns_.experiments.push_back(experiment_of(std::move(what), result.report));
    return result;
  }

  /// A second run, as far as the difference, tells a change from a run that never repeats.
  void say_what_changed(const Report& report, const Rerun& first) {
    auto again = plan("the same again, to see whether it repeats");
    const bool has_step = report.first && report.first->moment != Difference::Moment::end && report.streams.size() == 1;
    if (has_step) again.recording.steps = std::max<std::int64_t>(report.first->step_b, 1);
    again.held_to = first.log;
    const auto second = workspace_.run(again);
    const auto control = judge(first.log, second, {.ignore = options_.ignore}).report;
    reruns_.experiments.push_back(
        control_of("run 2 against run 1, as far as both go", control, second, report, options_));
    const bool repeats = reruns_.experiments.back().verdict == Verdict::identical;

    static const std::set<std::string> of_the_machine{"thread-count",    "cpu-dispatch", "kernel-choice",
                                                      "library-version", "device",       "device-rng"};
    const auto fits = [&](const Cause& cause) { return of_the_machine.contains(cause.id); };
    const bool is_rounding = report.rounding && report.rounding->answer == Rounding::Answer::yes;
    using enum diagnose::Changed;
    reruns_.changed = control.first                                ? not_repeatable
                      : !repeats                                   ? unclear
                      : std::ranges::none_of(report.causes, fits)  ? code
                      : is_rounding && fits(report.causes.front()) ? machine
                                                                   : unclear;
    const auto command = request_->command.shown();
    const auto launches = log::read_run(request_->baseline).launches;
    if (reruns_.changed == code && !launches.empty() && !launches.back().commit.empty() &&
        std::ranges::count(report.environment, "commit", &EnvironmentDifference::key) > 0) {
      reruns_.notes.push_back(fmt::format(
          "the baseline is from commit {}. `git bisect run repro check --bisect` finds the one that changed it",
          launches.back().version()));
    }
    reruns_.next = {control.first ? "repro explain " + shell_quoted(command)
                                  : fmt::format("repro check --baseline {}{} --update -- {}   # if the change is meant",
                                                shell_quoted(request_->baseline.string()),
                                                request_->options.recording.steps > 0
                                                    ? fmt::format(" --steps {}", request_->options.recording.steps)
                                                    : "",
                                                command)};
  }

  Examination check_resume(const Rerun& first, const Command& resume) {
    const auto& interruption = request_->interruption;
    SaveSearch saves(interruption, first, [&](const overlay::WantedSave& save) {
      auto again = plan(fmt::format("the same again, keeping its files after step {}", save.step));
      again.keeps = save;
      return workspace_.run(again);
    });
    if (auto problem = saves.begin()) return {std::move(*problem)};

    const auto& whole = saves.whole();
    const auto* purpose = interruption.restarts ? "the restart" : "the resume";
    Rerun second;
    Examination result;
    auto& report = result.report;
    do {
      second = workspace_.run({purpose, resume, request_->options.recording, {}, &whole});
      result = judge(whole.log, second, options_, diagnose::With::chart);
      hold_lengths(report);
    } while (saves.tries_another(second, report));
    if (saves.conclude(second, report, reruns_)) return {std::move(report)};
    if (std::ranges::none_of(report.streams, [](const StreamPair& pair) { return pair.offset > 0; }))
      withhold_pass(report, interruption.not_resumed());
    reruns_.experiments.push_back(experiment_of(
        fmt::format("the resumed run against run {}", whole.log == first.log ? 1 : workspace_.runs() - 1), report));
    if (report.verdict == Verdict::diverged || std::ranges::count(report.reasons, "lengths", &Remark::id) > 0) {
      reruns_.next = {fmt::format("repro explain{} {}{}", interruption.as_options(),
                                  shell_quoted(request_->command.shown()),
                                  interruption.restarts ? "" : " " + shell_quoted(resume.shown()))};
    }
    return result;
  }

  void vary(const Rerun& first, const std::vector<EnvironmentDifference>& environment) {
    for (const auto& change : variations(environment)) {
      auto varied = plan("with " + change.label, first.log);
      varied.variables = variables_for({change});
      auto report = judge(first.log, workspace_.run(varied), options_).report;
      resumed_by_itself(report);
      hold_lengths(report);
      reruns_.variations.push_back(experiment_of(change.label, report));
      reruns_.variations.back().cause = change.cause;
    }
  }

  void update(const Report& report, const Rerun& first) {
    log::pack(log::read_run(first.log), request_->baseline, /*overwrite=*/true, options_.progress);
    reruns_.notes.push_back(fmt::format("{} now holds run 1, since {} runs are {}", request_->baseline.string(),
                                        request_->runs.value_or(2), name_of(report.verdict)));
  }

  const CheckRequest* request_;
  DiffOptions options_;
  Workspace workspace_;
  diagnose::Reruns reruns_;
};

}  // namespace

Examination check(CheckRequest request) {
  const auto& baseline = request.baseline;
  if (request.interruption.restarts) request.resume = request.command;
  request.interruption.validate(request.resume.has_value(), request.options);
  if (request.runs < 2 && request.runs && (request.update || (baseline.empty() && !request.resume)))
    throw Error("one run shows nothing. Give --runs 2 or more.");
  if (!request.update && !baseline.empty()) adopt_options(request.options.recording, baseline);
  if (request.update && (is_directory(baseline) || !is_directory(absolute(baseline).parent_path()))) {
    throw Error(
        fmt::format("{} is no place for a baseline. Give a log to replace, or a new file in a folder that exists.",
                    baseline.string()));
  }
  if (request.update) log::check_replaceable(baseline, /*overwrite=*/true, "");
  return Check(request).run();
}

}  // namespace repro::commands
