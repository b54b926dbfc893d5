#include "commands/check.hpp"

#include <fmt/format.h>

#include "commands/baseline.hpp"
#include "commands/suspects.hpp"
#include "common/text.hpp"
#include "log/pack.hpp"
#include "rerun/judging.hpp"
#include "rerun/save_search.hpp"

namespace repro::commands {
namespace {

namespace fs = std::filesystem;
using diagnose::Examination;
using rerun::experiment_of;
using rerun::Rerun;

bool passes(const Report& report) { return exit_code(report.verdict) == 0; }

/// Whether the runs end at the same step, or --steps has cut one at this `limit`.
bool lengths_fit(const StreamPair& pair, std::int64_t limit) {
  const auto end_of_b = pair.steps_b + pair.offset;
  if (end_of_b < pair.steps_a) return pair.steps_b == limit;
  // A resumed run counts its steps from its own start.
  if (end_of_b > pair.steps_a) return pair.offset > 0 && pair.steps_a == limit;
  return true;
}

class Check {
 public:
  explicit Check(const CheckRequest& request)
      : request_(&request), options_(request.options.comparing), workspace_("check", request.options) {
    reruns_.title = request.command.shown();
    reruns_.has_baseline = has_baseline();
    // `check_lengths` then passes only those runs of other lengths that --steps has cut.
    options_.common_steps = step_limit() > 0;
  }

  Examination run() {
    const auto first = run_first();
    for (int number = 2; number <= runs_wanted() && passes_so_far(); ++number) run_again(first, number);
    if (const auto& resume = request_->resume; resume && passes_so_far()) keep_if_worse(check_resume(first, *resume));
    if (!worst_) throw Error("one run shows nothing. Give --runs 2 or more, --baseline, --restart or --resume.");

    auto result = std::move(*worst_);
    const auto& report = result.report;
    if (passes(report) && request_->vary) vary(first, result.chart.environment);
    if (passes(report) && request_->update) update(report, first);
    reruns_.runs = workspace_.runs();
    if (!passes(report)) {
      workspace_.keep();
      reruns_.logs = workspace_.path().string();
    }
    result.reruns = std::move(reruns_);
    return result;
  }

 private:
  [[nodiscard]] std::int64_t step_limit() const { return request_->options.recording.steps; }
  [[nodiscard]] bool has_baseline() const { return !request_->baseline.empty() && !request_->update; }
  [[nodiscard]] bool passes_so_far() const { return !worst_ || passes(worst_->report); }

  [[nodiscard]] int runs_wanted() const {
    const bool tests_only_a_resume = request_->resume && !request_->update && !request_->vary;
    return request_->runs.value_or(has_baseline() || tests_only_a_resume ? 1 : 2);
  }

  [[nodiscard]] rerun::Plan plan(std::string purpose, fs::path reference = {}) const {
    return {.purpose = std::move(purpose),
            .command = request_->command,
            .recording = request_->options.recording,
            .reference = std::move(reference)};
  }

  void keep_if_worse(Examination next) {
    const bool is_better =
        worst_ && worst_->report.verdict == Verdict::close && next.report.verdict == Verdict::identical;
    if (!is_better) worst_ = std::move(next);
  }

  Rerun run_first() {
    const auto& baseline = request_->baseline;
    auto first_plan = has_baseline() ? plan("against " + baseline.string(), baseline) : plan("the first");
    request_->interruption.prepare(first_plan);
    auto first = workspace_.run(first_plan);
    if (!has_baseline()) {
      worst_ = flaw_of(first, options_);
      return first;
    }
    worst_ = compare_with(baseline, first, "run 1 against the baseline");
    if (worst_->report.verdict == Verdict::diverged && !request_->bisects) say_what_changed(worst_->report, first);
    return first;
  }

  void run_again(const Rerun& first, int number) {
    const auto& reference = has_baseline() ? request_->baseline : first.log;
    const auto what = fmt::format("run {} against {}", number, has_baseline() ? "the baseline" : "run 1");
    auto result = compare_with(reference, workspace_.run(plan("the same again", reference)), what);
    if (result.report.verdict == Verdict::diverged) {
      reruns_.changed = diagnose::Changed::not_repeatable;
      reruns_.next = {explain_command()};
    }
    keep_if_worse(std::move(result));
  }

  void check_lengths(Report& report) const {
    if (step_limit() == 0 || !passes(report)) return;
    for (const auto& pair : report.streams) {
      if (lengths_fit(pair, step_limit())) continue;
      rerun::withhold_pass(report, {"lengths", fmt::format("{} ends at step {}, and {} at step {}", pair.side_a,
                                                           pair.steps_a, pair.side_b, pair.steps_b + pair.offset)});
      return;
    }
  }

  Examination compare_with(const fs::path& earlier, const Rerun& run, std::string what) {
    auto result = judge(earlier, run, options_, diagnose::With::chart);
    auto& report = result.report;
    check_lengths(report);
    // A first run that takes no step has had no earlier one to resume from.
    const bool may_have_resumed = workspace_.runs() > 1 || !report.streams.empty();
    if (may_have_resumed && rerun::resumed_by_itself(report)) result.chart = {};
    if (earlier != request_->baseline)
      std::erase_if(report.environment, [](const EnvironmentDifference& row) { return row.key == "command"; });
    reruns_.experiments.push_back(experiment_of(std::move(what), report));
    return result;
  }

  /// A control, as far as the difference, tells a change from a run that never repeats.
  void say_what_changed(const Report& report, const Rerun& first) {
    auto again = plan("the same again, to see whether it repeats", first.log);
    const bool differs_in_a_step = report.first && report.first->moment != Difference::Moment::end;
    if (differs_in_a_step && report.streams.size() == 1)
      again.recording.steps = std::max<std::int64_t>(report.first->step_b, 1);
    const auto control =
        run_control(workspace_, first, again, {.ignore = options_.ignore, .steps = report.steps_compared});
    reruns_.experiments.push_back(experiment_of("run 2 against run 1, as far as both go", control.report));
    reruns_.changed = what_has_changed(report, control);
    reruns_.next = {control.differs() ? explain_command() : update_command()};
    if (reruns_.changed != diagnose::Changed::code) return;
    if (const auto advice = advice_to_bisect(request_->baseline, report)) reruns_.notes.push_back(*advice);
  }

  [[nodiscard]] std::string explain_command() const {
    return "repro explain " + shell_quoted(request_->command.shown());
  }

  [[nodiscard]] std::string explain_command(const rerun::Command& resume) const {
    const auto& interruption = request_->interruption;
    auto command = "repro explain" + interruption.as_options() + " " + shell_quoted(request_->command.shown());
    if (!interruption.restarts) command += " " + shell_quoted(resume.shown());
    return command;
  }

  [[nodiscard]] std::string update_command() const {
    auto command = "repro check --baseline " + shell_quoted(request_->baseline.string());
    if (step_limit() > 0) command += fmt::format(" --steps {}", step_limit());
    return fmt::format("{} --update -- {}   # if the change is meant", command, request_->command.shown());
  }

  Examination check_resume(const Rerun& first, const rerun::Command& resume) {
    const auto& interruption = request_->interruption;
    rerun::SaveSearch saves(interruption, first, [&](const overlay::WantedSave& save) {
      auto again = plan(fmt::format("the same again, keeping its files after step {}", save.step));
      again.keeps = save;
      return workspace_.run(again);
    });
    if (auto problem = saves.begin()) return {std::move(*problem)};

    const auto& whole = saves.whole();
    auto second_plan = plan(interruption.restarts ? "the restart" : "the resume");
    second_plan.command = resume;
    second_plan.inherits = &whole;
    Rerun second;
    Examination result;
    auto& report = result.report;
    do {
      second = workspace_.run(second_plan);
      result = judge(whole.log, second, options_, diagnose::With::chart);
      check_lengths(report);
    } while (saves.tries_another(second, report));
    if (saves.conclude(second, report, reruns_)) return {std::move(report)};

    if (std::ranges::none_of(report.streams, [](const StreamPair& pair) { return pair.offset > 0; }))
      rerun::withhold_pass(report, interruption.not_resumed());
    const int number_of_whole = whole.log == first.log ? 1 : workspace_.runs() - 1;
    reruns_.experiments.push_back(
        experiment_of(fmt::format("the resumed run against run {}", number_of_whole), report));
    if (report.verdict == Verdict::diverged || rerun::has_reason(report, "lengths"))
      reruns_.next = {explain_command(resume)};
    return result;
  }

  void vary(const Rerun& first, const std::vector<EnvironmentDifference>& environment) {
    for (const auto& change : variations(environment)) {
      auto varied = plan("with " + change.label, first.log);
      varied.variables = rerun::variables_for({change});
      auto report = judge(first.log, workspace_.run(varied), options_).report;
      rerun::resumed_by_itself(report);
      check_lengths(report);
      reruns_.variations.push_back(experiment_of(change.label, report));
      reruns_.variations.back().cause = change.cause;
    }
  }

  void update(const Report& report, const Rerun& first) {
    log::pack(log::read_run(first.log), request_->baseline, /*overwrite=*/true, options_.progress);
    reruns_.notes.push_back(fmt::format("{} now holds run 1, since {} runs are {}", request_->baseline.string(),
                                        runs_wanted(), name_of(report.verdict)));
  }

  const CheckRequest* request_;
  DiffOptions options_;
  rerun::Workspace workspace_;
  diagnose::Reruns reruns_;
  std::optional<Examination> worst_;
};

}  // namespace

Examination check(CheckRequest request) {
  if (request.interruption.restarts) request.resume = request.command;
  request.interruption.validate(request.resume.has_value(), request.options);
  const bool one_run_would_do = !request.update && (!request.baseline.empty() || request.resume);
  if (request.runs == 1 && !one_run_would_do) throw Error("one run shows nothing. Give --runs 2 or more.");
  if (request.update) {
    check_place_for_baseline(request.baseline);
  } else if (!request.baseline.empty()) {
    request.options.recording = options_of_baseline(request.baseline, request.options.recording);
  }
  return Check(request).run();
}

}  // namespace repro::commands
