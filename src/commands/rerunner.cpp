#include "commands/rerunner.hpp"

#include <fmt/format.h>

#include "commands/judging.hpp"
#include "common/system.hpp"
#include "compare/diff/health.hpp"

namespace repro::commands {

bool has_failed(const Rerun& run) {
  return run.timed_out || std::ranges::any_of(log::read_run(run.log).launches, &log::Launch::failed);
}

bool lacks_deterministic_form(const Rerun& run) {
  return has_failed(run) &&
         read_file(run.output).find("does not have a deterministic implementation") != std::string::npos;
}

void Rerunner::learn_from(const Report& report) {
  for (const auto& pair : report.streams) {
    if (pair.a != (report.first ? report.first->stream : report.streams.front().a)) continue;
    offset_ = pair.offset;
    const auto is_failure = [](const Remark& reason) { return reason.id != "lengths"; };
    if (request_->resume ? std::ranges::any_of(report.reasons, is_failure) : !report.reasons.empty())
      sound_steps_ = std::min(pair.steps_a, pair.steps_b + pair.offset);
  }
  const bool are_ranks =
      std::ranges::all_of(report.streams, [](const StreamPair& pair) { return compare::is_rank(pair.a); });
  // A that is cut short of an unknown step may never save what B loads.
  can_cut_ = !traces_whole_ && !(request_->resume && offset_ == 0) && !request_->options.comparing.streams &&
             !request_->options.comparing.models && (report.streams.size() == 1 || are_ranks);
}

Plan Rerunner::plan(const Conditions& conditions, bool is_b) const {
  const auto shift = is_b ? offset_ : 0;
  Plan plan{has_one_run() ? conditions.purpose : fmt::format("{}, {}", is_b ? "B" : "A", conditions.purpose),
            is_b ? request_->b.value_or(request_->a) : request_->a, request_->options.recording, conditions.variables};
  if (!has_one_run()) plan.name = is_b ? "b" : "a";
  if (is_b) plan.variables.insert(conditions.variables_of_b.begin(), conditions.variables_of_b.end());
  for (const auto& [name, value] : imposed_) {
    auto& own = plan.variables[name];
    const bool is_list = name.starts_with("REPRO_RECORD_");
    if (own.empty()) {
      own = value;
    } else if (is_list && !value.empty()) {
      own = fmt::format("{},{}", value, own);
    }
  }
  if (!is_b) plan.keeps = save_;
  auto& recording = plan.recording;
  if (request_->resume && recording.steps > shift) recording.steps -= shift;
  const auto steps = conditions.steps == 0 ? sound_steps_ : conditions.steps;
  if (can_cut_ && steps > shift && (recording.steps == 0 || steps - shift < recording.steps))
    recording.steps = steps - shift;
  if (const auto& range = conditions.operators) {
    const auto [earlier, later] = std::minmax({shift, has_one_run() ? offset_ : shift});
    recording.operators = {std::max<std::int64_t>(range->from - later, 0),
                           std::max<std::int64_t>(range->to - earlier, 0)};
    // A resumed run's first batch is drawn in its step 0.
    if (shift > 0 && recording.operators->from == 1) recording.operators->from = 0;
  }
  if (traces_whole_) recording.operators = record::StepRange();
  return plan;
}

Rerun Rerunner::run_a(const Conditions& conditions) { return workspace_.run(plan(conditions, false)); }

Rerun Rerunner::run_first(const Conditions& conditions) {
  auto first = plan(conditions, false);
  request_->interruption.prepare(first);
  save_ = first.keeps;
  return workspace_.run(first);
}

Rerun Rerunner::run_keeping(const overlay::WantedSave& save) {
  save_ = save;
  return run_a({fmt::format("keeping its files after step {}", save.step)});
}

RunPair Rerunner::run_after(const Rerun& a, const Conditions& conditions) {
  if (has_one_run()) return {a, a};
  auto second = plan(conditions, true);
  if (request_->resume) second.inherits = &a;
  return {a, workspace_.run(second)};
}

diagnose::Examination Rerunner::compare(const RunPair& runs, bool whole) const {
  auto options = request_->options.comparing;
  options.common_steps = options.common_steps || !whole || (request_->resume && request_->options.recording.steps > 0);
  if (given_offset_) options.offset = given_offset_;
  auto examination = judge(runs.a.log, runs.b, options, diagnose::With::chart);
  if (runs.a.timed_out && !has_one_run())
    withhold_pass(examination.report, {"timeout", fmt::format("the command of {} ran out of time, and was stopped",
                                                              runs.a.log.filename().string())});
  return examination;
}

Report Rerunner::compare_with_itself(const Rerun& earlier, const Rerun& later, const std::string& stream) const {
  DiffOptions options{request_->options.comparing.ignore, std::nullopt, true};
  if (request_->options.comparing.streams) options.streams = {stream, stream};
  return judge(earlier.log, later, options).report;
}

}  // namespace repro::commands
