#include "commands/experiments.hpp"

#include <fmt/format.h>

#include <ranges>

#include "commands/judging.hpp"
#include "common/text.hpp"

namespace repro::commands {
namespace {

constexpr int most_single_tries = 3;
// A trial goes a little past the first difference, in case a change only puts it off.
constexpr std::int64_t steps_past_onset = 2;

class Search {
 public:
  Search(Rerunner& rerunner, const Report& report, diagnose::Reruns& reruns, int pairs)
      : rerunner_(&rerunner), reruns_(&reruns), pairs_(pairs) {
    for (const auto& pair : report.streams)
      length_ = std::max(length_, std::min(pair.steps_a, pair.steps_b + pair.offset));
    reach(report);
  }

  /// Nothing where no set of them was shown to work.
  std::optional<Changes> run(const Changes& suspects) {
    while (true) {
      auto found = short_search(suspects);
      if (!found || confirmations() == 0) return found;
      if (!rerunner_->can_afford(confirmations())) {
        out_of_budget = true;
        reruns_->unsettled.push_back(
            fmt::format("{} worked as far as it was tried, but no run was left to confirm it", label_of(*found)));
        return std::nullopt;
      }
      auto whole = attempt(*found, 0);
      for (int pair = 1; pair < confirmations() && whole.verdict == Verdict::identical; ++pair)
        whole = attempt(*found, 0);
      if (whole.verdict == Verdict::identical) return found;
      // A second cause shows later, so the search starts again from there.
      const auto before = steps_;
      reach(whole);
      if (before == 0 || !whole.first || (steps_ != 0 && steps_ <= before)) return std::nullopt;
    }
  }

  bool out_of_budget = false;
  bool is_smallest = true;
  bool is_lenient = false;         // the program has failed under deterministic algorithms
  std::optional<Report> with_all;  // what is left where all suspects together do not help

 private:
  /// Whole pairs of runs, after the trial that found a set.
  [[nodiscard]] int confirmations() const { return std::max(pairs_ - 1, steps_ == 0 ? 0 : 1); }

  void reach(const Report& report) {
    const auto& first = report.first;
    steps_ = !first || first->moment == Difference::Moment::end || first->step + steps_past_onset >= length_
                 ? 0
                 : first->step + steps_past_onset;
  }

  Report attempt(Changes changes, std::int64_t steps) {
    if (is_lenient) make_lenient(changes);
    const auto what =
        fmt::format("{}{}", changes.size() > 3 ? fmt::format("{} changes at once", changes.size()) : label_of(changes),
                    steps > 0 ? fmt::format(", up to step {}", steps) : "");
    const auto runs = rerunner_->run({"with " + what, steps, std::nullopt, variables_for(changes)});
    const bool was_refused = lacks_deterministic_form(runs.a) || lacks_deterministic_form(runs.b);
    if (was_refused && rerunner_->can_afford(1) && make_lenient(changes)) {
      is_lenient = true;
      return attempt(changes, steps);
    }
    auto report = rerunner_->compare(runs, false).report;
    reruns_->experiments.push_back(experiment_of("both with " + what, report));
    return report;
  }

  /// Keeps runs back for the confirmation.
  bool can_try() {
    out_of_budget = !rerunner_->can_afford(1 + confirmations());
    return !out_of_budget;
  }

  bool works(const Changes& changes) {
    const auto verdict = can_try() ? attempt(changes, steps_).verdict : Verdict::inconclusive;
    is_smallest = is_smallest && verdict != Verdict::inconclusive;
    return verdict == Verdict::identical;
  }

  std::optional<Changes> short_search(Changes changes) {
    int tries = 0;
    for (const auto& change : changes) {
      if (change.suggested && changes.size() > 1 && ++tries <= most_single_tries && works({change}))
        return Changes{change};
    }
    if (changes.empty() || !can_try()) return std::nullopt;
    if (auto report = attempt(changes, steps_); report.verdict != Verdict::identical) {
      with_all = std::move(report);
      return std::nullopt;
    }
    // The least promising go first: in halves, and in the end one at a time.
    for (auto count = std::ssize(changes) / 2; count > 0; count = std::min(count / 2, std::ssize(changes) - 1)) {
      for (auto end = std::ssize(changes); end > 0; end -= count) {
        auto fewer = changes;
        fewer.erase(fewer.begin() + std::max<std::ptrdiff_t>(end - count, 0), fewer.begin() + end);
        if (!fewer.empty() && works(fewer)) changes = std::move(fewer);
      }
    }
    return changes;
  }

  Rerunner* rerunner_;
  diagnose::Reruns* reruns_;
  int pairs_;
  std::int64_t length_ = 0;
  std::int64_t steps_ = 0;
};

void confirm(Report& report, const Changes& changes, const diagnose::Experiment& proof) {
  const auto extent = proof.steps_compared > 0 ? " over " + counted(proof.steps_compared, "step") : "";
  std::vector<Cause> confirmed;
  for (const auto& change : changes) {
    const auto inferred = std::ranges::find(report.causes, change.cause, &Cause::id);
    auto cause = inferred != report.causes.end()
                     ? *inferred
                     : Cause{change.cause, {}, std::string(diagnose::summary_of(change.cause)), {}, {}};
    // The logs' own advice is the one that was tried only where they suggested this very change.
    if (!change.suggested) {
      cause.evidence.clear();
      cause.fix = change.fix;
    }
    cause.confidence = Cause::Confidence::confirmed;
    cause.evidence.push_back(fmt::format("with {} in both, the runs are identical{}", label_of(changes), extent));
    if (changes.size() > 1) cause.evidence.back() += fmt::format("; without {} they are not", change.label);
    confirmed.push_back(std::move(cause));
  }
  report.causes = std::move(confirmed);
  report.later_causes.clear();
}

}  // namespace

void test_suspects(Rerunner& rerunner, diagnose::Examination& examination, diagnose::Reruns& reruns, int pairs) {
  auto& report = examination.report;
  const auto all = suspects(examination);
  Search search(rerunner, report, reruns, pairs);
  auto found = search.run(all);
  if (found && search.is_lenient) make_lenient(*found);
  if (found && (found->size() == 1 || search.is_smallest)) {
    const auto proof =
        std::ranges::find(reruns.experiments | std::views::reverse, Verdict::identical, &diagnose::Experiment::verdict);
    confirm(report, *found, *proof);
    return;
  }
  if (found)
    reruns.unsettled.push_back(
        fmt::format("{} together make the runs identical, but not each was shown to be needed", label_of(*found)));
  if (search.out_of_budget) {
    reruns.unsettled.emplace_back("the budget of runs ran out; raise --budget");
    return;
  }
  reruns.unsettled.push_back(
      all.empty()
          ? "no setting that an experiment can change fits this difference, so the cause is inferred, and not confirmed"
          : fmt::format("no experiment made the runs identical, so the cause is inferred, and not confirmed. Tried: {}",
                        label_of(all)));
  const auto& rest = search.with_all;
  if (rest && rest->first && report.first && !rest->causes.empty() &&
      (rest->first->step != report.first->step || rest->first->name != report.first->name)) {
    reruns.unsettled.push_back(fmt::format(
        "with all of them, the runs part at step {} ({} {}) instead, where the logs say: {} ({})", rest->first->step,
        rest->first->channel, rest->first->name, rest->causes.front().summary, rest->causes.front().id));
  }
}

}  // namespace repro::commands
