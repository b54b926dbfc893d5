#include "commands/explain.hpp"

#include <fmt/format.h>

#include "commands/experiments.hpp"
#include "commands/judging.hpp"
#include "commands/missing_state.hpp"
#include "commands/mistakes.hpp"
#include "commands/non_finite.hpp"
#include "commands/repeating.hpp"
#include "commands/torch_file.hpp"
#include "common/text.hpp"
#include "compare/diff/elements.hpp"
#include "diagnose/next_command.hpp"
#include "record/tensor_dump.hpp"

namespace repro::commands {
namespace {

using compare::record_of;
using diagnose::Examination;
using diagnose::pair_options;

// A race need not show in every rerun, nor at the same step.
constexpr int most_traced_pairs = 3;
constexpr std::int64_t most_steps_traced_for_a_race = 8;

bool has_optimizer(const Rerun& run) {
  const auto log = log::read_run(run.log);
  return std::ranges::any_of(log.streams, [](const log::Stream& stream) {
    const auto& segment = *stream.segments.back();
    return segment.last_step() > 0 && segment.commit(0).weights != 0;
  });
}

/// Whether a generator was restored, and then drawn from. One that was lost has no draws to show.
bool is_disturbed(const diagnose::Reruns& reruns, const Difference& generator) {
  constexpr std::int64_t an_iterator_or_two = 8;
  return generator.draws > -an_iterator_or_two ||
         (reruns.missing_state &&
          std::ranges::count(*reruns.missing_state, "rng-consumed", &diagnose::MissingState::cause) > 0);
}

class Explanation {
 public:
  explicit Explanation(const ExplainRequest& request)
      : request_(&request), rerunner_(request), tensors_(absolute(rerunner_.workspace().path() / "tensors")) {
    reruns_.title =
        request.a.shown() + (has_second_command() ? " against " + request.b.value_or(request.a).shown() : "");
    create_directory(tensors_);
    permissions(tensors_, std::filesystem::perms::owner_all);
  }

  Examination run() {
    auto result = investigate();
    search_.reset();
    std::error_code ignored;
    std::filesystem::remove_all(tensors_, ignored);
    reruns_.runs = rerunner_.workspace().runs();
    const auto& causes = result.report.causes;
    const bool is_proved =
        !causes.empty() && causes.front().confidence == Cause::Confidence::confirmed && reruns_.unsettled.empty();
    if (result.report.verdict == Verdict::diverged && !is_proved) reruns_.next = {next_command(result.report)};
    if (exit_code(result.report.verdict) != 0 || reruns_.non_finite) {
      rerunner_.workspace().keep();
      reruns_.logs = rerunner_.workspace().path().string();
    }
    result.reruns = std::move(reruns_);
    return result;
  }

 private:
  [[nodiscard]] Variables keeping(const std::string& only = {}) const {
    return {{"REPRO_RECORD_KEEP", tensors_}, {"REPRO_RECORD_KEEP_ONLY", only}};
  }

  [[nodiscard]] bool has_second_command() const { return request_->b && !request_->interruption.restarts; }

  [[nodiscard]] bool is_one_command() const { return !request_->b || request_->b->arguments == request_->a.arguments; }

  Examination investigate() {
    if (request_->resume) begin_search();
    const Conditions as_it_is{"as it is", 0, std::nullopt, {}, search_ ? search_->showing() : Variables()};
    SaveSearch saves(request_->interruption, rerunner_.run_first(as_it_is),
                     [&](const overlay::WantedSave& save) { return rerunner_.run_keeping(save); });
    if (auto problem = saves.begin()) return {std::move(*problem)};
    auto runs = rerunner_.run_after(saves.whole(), as_it_is);
    while (request_->interruption.is_wanted() && rerunner_.can_afford(1) &&
           saves.tries_another(runs.b, rerunner_.compare(runs, /*whole=*/true).report))
      runs = rerunner_.run_after(saves.whole(), as_it_is);
    if (!search_) look_into_non_finite(rerunner_, runs, !is_one_command(), reruns_);
    if (!has_optimizer(runs.a) && !has_optimizer(runs.b) && !has_failed(runs.a) && rerunner_.can_afford(1)) {
      rerunner_.trace_whole();
      runs = rerunner_.run({"with every operator traced, since it has no optimizer", 0, std::nullopt, keeping()});
    }
    if (has_failed(runs.a) && !has_optimizer(runs.a))
      return flaw_of(runs.a, request_->options.comparing).value_or(Examination());
    auto result = rerunner_.compare(runs, /*whole=*/true);
    auto& report = result.report;
    if (is_one_command() && !request_->resume && !rerunner_.has_one_run() && has_optimizer(runs.a) &&
        resumed_by_itself(report))
      return {report};
    if (saves.conclude(runs.b, report, reruns_)) return {report};
    if (search_ && assumes_offset(report)) result = rerunner_.compare(runs, /*whole=*/true);
    // A resume that has lost its count of steps goes on for too long.
    const bool runs_on = search_ && report.reasons.size() == 1 && report.reasons.front().id == "lengths";
    if (report.verdict == Verdict::inconclusive && !runs_on) return result;
    rerunner_.learn_from(report);
    if (search_ && report.verdict != Verdict::identical && finds_missing_state(runs, result)) {
      if (report.first && report.first->channel == "rng" && is_disturbed(reruns_, *report.first))
        show_draws(*report.first);
      return result;
    }
    if (report.verdict == Verdict::inconclusive) return result;
    if (auto problem = control(runs.a, report)) return {std::move(*problem)};
    if (!report.first || report.verdict != Verdict::diverged) return result;

    const bool recurs = rerunner_.traces_whole() || request_->options.comparing.models || trace(*report.first);
    if (report.first->op) add_elements(*report.first->op);
    if (recurs) test_suspects(rerunner_, result, reruns_, agreed_unchanged_ ? 5 : by_chance_ ? 3 : 1);
    return result;
  }

  void begin_search() {
    // The old one removes the folder that the new one makes.
    search_.reset();
    search_ = std::make_unique<MissingStateSearch>(*request_, rerunner_, reruns_);
  }

  /// Where A has to be made to repeat itself, a pair of runs that does takes the place of the first.
  bool finds_missing_state(RunPair& runs, Examination& result) {
    const auto repeated = search_->prepare(runs.a, result.report);
    if (!repeated) return false;
    const auto remedies =
        repeated->verdict == Verdict::diverged ? remedies_for_races(result.chart.environment) : Changes();
    // Other seeds hinder no transplant, though they may hide a race.
    const bool is_tried_as_it_is = remedies.empty() || !is_race(*repeated);
    if (is_tried_as_it_is && search_->run(result.report)) return true;
    const auto note = make_repeat(rerunner_, remedies, result.report.streams.front().a, reruns_);
    if (!note) return !is_tried_as_it_is && search_->run(result.report);

    reruns_.unsettled.clear();
    reruns_.notes.push_back(*note);
    begin_search();
    const auto steady = rerunner_.run({"again", 0, std::nullopt, {}, search_->showing()});
    auto examination = rerunner_.compare(steady, /*whole=*/true);
    reruns_.experiments.push_back(experiment_of("B against A, with the same", examination.report));
    if (examination.report.verdict == Verdict::identical) {
      reruns_.notes.back() += ". It is then exact, so the checkpoint lacks nothing";
      rerunner_.impose({});
      return false;
    }
    runs = steady;
    result = std::move(examination);
    return search_->prepare(runs.a, result.report) && search_->run(result.report);
  }

  /// A resume with other weights and no optimizer's count is still known to be one, and to end with the whole run.
  bool assumes_offset(const Report& report) {
    if (!report.first || report.first->step > 0 || report.streams.empty()) return false;
    const auto& pair = report.streams.front();
    if (pair.offset != 0 || pair.steps_b == 0 || pair.steps_a <= pair.steps_b) return false;
    rerunner_.assume_offset(pair.steps_a - pair.steps_b);
    reruns_.notes.push_back(fmt::format("B is taken to start from step {}, since it has that many steps fewer than A",
                                        pair.steps_a - pair.steps_b));
    return true;
  }

  void show_draws(Difference& first) {
    if (!rerunner_.can_afford(1)) return;
    const auto step = record_of(first);
    const auto runs =
        rerunner_.run({fmt::format("with the draws of step {} traced", step), step, record::StepRange{step, step}});
    const auto traced = rerunner_.compare(runs, false).report.first;
    if (traced && traced->op && !traced->op->extra_draws.empty()) first.op = traced->op;
  }

  /// What would show more, where no cause was proved.
  [[nodiscard]] std::string next_command(const Report& report) const {
    const auto mentions = [&](std::string_view words) {
      return std::ranges::any_of(reruns_.unsettled,
                                 [&](const std::string& it) { return it.find(words) != std::string::npos; });
    };
    if (mentions("repro setup")) return "repro setup   # and then this command again";
    if (!mentions("--budget") && !mentions("no run was left"))
      return fmt::format(
          "repro-diff {}{} --format html -o report.html", shell_quoted(report.path_a),
          rerunner_.has_one_run() ? pair_options(request_->options.comparing) : " " + shell_quoted(report.path_b));
    return fmt::format("repro explain --budget {}{}{} {}{}", 2 * request_->budget,
                       request_->resume ? request_->interruption.as_options() : "",
                       pair_options(request_->options.comparing), shell_quoted(request_->a.shown()),
                       has_second_command() ? " " + shell_quoted(request_->b.value_or(request_->a).shown()) : "");
  }

  /// Returns a report that replaces all else, where A's second run shows that the first pair cannot be trusted.
  std::optional<Report> control(const Rerun& first, const Report& report) {
    by_chance_ = is_one_command() && !rerunner_.has_one_run() && !request_->resume;
    if ((by_chance_ && report.first) || report.streams.empty()) return std::nullopt;
    if (rerunner_.workspace().runs() >= request_->budget) {
      reruns_.unsettled.emplace_back("no run was left for a control; raise --budget");
      return std::nullopt;
    }
    const auto again =
        rerunner_.run_a({"again, as a control",
                         report.first && report.first->moment != Difference::Moment::end ? report.first->step + 1 : 0});
    auto repeated = rerunner_.compare_with_itself(first, again, report.streams.front().a);
    if (!rerunner_.traces_whole() && resumed_by_itself(repeated)) return repeated;
    reruns_.experiments.push_back(control_of("A against itself, as far as the control goes", repeated, again, report,
                                             request_->options.comparing));
    by_chance_ = repeated.first.has_value();
    return by_chance_ && !report.first ? std::optional(repeated) : std::nullopt;
  }

  /// Returns whether the runs differ again, without which no experiment would show anything.
  bool trace(Difference& first) {
    record::StepRange steps{record_of(first), record_of(first)};
    if (by_chance_ && steps.to > 1 && steps.to <= most_steps_traced_for_a_race) steps.from = 1;
    bool differs = false;
    for (int pairs = 0; pairs < most_traced_pairs; ++pairs) {
      if (!rerunner_.can_afford(1)) {
        reruns_.unsettled.emplace_back("the budget of runs ran out before the operator was found; raise --budget");
        return false;
      }
      traced_ = {fmt::format(
                     "with the operators of step {} traced",
                     steps.from == steps.to ? std::to_string(steps.to) : fmt::format("{} to {}", steps.from, steps.to)),
                 first.moment == Difference::Moment::end ? 0 : std::max<std::int64_t>(steps.to, 1), steps, keeping()};
      const auto report = rerunner_.compare(rerunner_.run(traced_), false).report;
      reruns_.experiments.push_back(experiment_of("both " + traced_.purpose, report));
      differs = differs || (report.first && report.first->channel != "op");
      if (const auto missing = std::ranges::find(report.left_out, "no-trace", &Remark::id);
          missing != report.left_out.end()) {
        reruns_.unsettled.push_back("it could not trace " + missing->message);
        break;
      }
      agreed_unchanged_ = agreed_unchanged_ || !report.first;
      if (!report.first || report.first->channel == "op") continue;
      if (report.first->op) first.op = report.first->op;
      // A value that no traced operator made may come from an earlier step, and so may a race.
      const bool look_earlier = record_of(*report.first) < steps.from ||
                                (first.op && first.op->kind == Origin::Kind::input && first.channel != "batch");
      if (!look_earlier || steps.from == 0) break;
      steps.from = 0;
    }
    if (!first.op && reruns_.unsettled.empty()) {
      reruns_.unsettled.emplace_back(
          differs ? "no traced operator differs: the difference is made outside torch's operators"
                  : "the difference did not come again, so it is rare, and no experiment could show its cause");
    }
    return differs;
  }

  void add_elements(Origin& origin) {
    const bool has_values = origin.kind == Origin::Kind::output || origin.kind == Origin::Kind::input ||
                            origin.kind == Origin::Kind::unread_input;
    if (!has_values || !origin.a || !origin.b) return;
    const auto compare_kept = [&](const Origin& it) -> std::optional<Origin::Elements> {
      if (!it.a || !it.b || it.a->shape != it.b->shape || it.a->dtype != it.b->dtype) return std::nullopt;
      if (!it.a->digest || !it.b->digest) return Origin::Elements{1, 1, it.ulps, {}, {}};
      const auto a = record::dumped_tensor(tensors_, *it.a->digest);
      const auto b = record::dumped_tensor(tensors_, *it.b->digest);
      auto elements = compare::compare_elements(a, b, *it.a);
      const auto file = rerunner_.workspace().path() / "origin.pt";
      if (elements && write_torch_file(file, *it.a, {{"a", a}, {"b", b}})) elements->file = file.string();
      return elements;
    };
    origin.elements = compare_kept(origin);
    if (origin.elements || origin.a->shape != origin.b->shape || !rerunner_.can_afford(2)) return;
    // There was no room for all of the step's tensors.
    traced_.purpose = fmt::format("keeping the tensors of {}", origin.name);
    traced_.variables = keeping(origin.name);
    const auto again = rerunner_.compare(rerunner_.run(traced_), false).report.first;
    if (again && again->op && again->op->name == origin.name) origin.elements = compare_kept(*again->op);
  }

  const ExplainRequest* request_;
  Rerunner rerunner_;
  std::filesystem::path tensors_;
  diagnose::Reruns reruns_;
  std::unique_ptr<MissingStateSearch> search_;
  Conditions traced_;
  bool by_chance_ = false;         // a command differs from itself
  bool agreed_unchanged_ = false;  // and not even every time
};

}  // namespace

Examination explain(ExplainRequest request) {
  if (request.interruption.restarts) {
    if (request.b) throw Error("--restart starts the same command again. Give one command, or use --resume for two.");
    request.b = request.a;
    request.resume = true;
  }
  request.interruption.validate(request.resume, request.options);
  if (request.budget == 0) request.budget = request.resume ? 60 : 30;
  if (request.b && request.options.comparing.models)
    throw Error("--model compares two models of one run. Give one command.");
  if (request.resume && !request.b) throw Error("--resume needs a second command: the one that resumes.");
  check_shell_lines(request.a.arguments.front(), request.b ? request.b->arguments.front() : "");
  return Explanation(request).run();
}

}  // namespace repro::commands
