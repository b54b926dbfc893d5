#include "commands/repeating.hpp"

#include <fmt/format.h>

#include "commands/judging.hpp"

namespace repro::commands {

bool is_race(const Report& against_itself) {
  if (against_itself.verdict != Verdict::diverged) return false;
  if (against_itself.rounding && against_itself.rounding->answer == Rounding::Answer::yes) return true;
  const auto& causes = against_itself.causes;
  return !causes.empty() && (causes.front().id == "nondeterministic-op" || causes.front().id == "kernel-choice");
}

std::optional<std::string> make_repeat(Rerunner& rerunner, const Changes& remedies, const std::string& stream,
                                       diagnose::Reruns& reruns) {
  // Two runs to try a remedy, and two pairs before the first transplant.
  constexpr int pairs_needed = 4;
  Changes changes;
  const auto run = [&] {
    return rerunner.run_a({"with " + label_of(changes), 0, std::nullopt, variables_for(changes)});
  };
  for (const auto& remedy : remedies) {
    if (!rerunner.can_afford(pairs_needed)) {
      reruns.unsettled.emplace_back("A does not repeat itself, and no run was left to make it; raise --budget");
      return std::nullopt;
    }
    changes.push_back(remedy);
    auto first = run();
    if (lacks_deterministic_form(first) && make_lenient(changes)) first = run();
    const auto report = rerunner.compare_with_itself(first, run(), stream);
    reruns.experiments.push_back(experiment_of("A against itself, with " + label_of(changes), report));
    if (is_race(report) || report.verdict == Verdict::inconclusive) continue;
    rerunner.impose(changes);
    return fmt::format("A does not repeat itself as it is{}. So the resume was tested with {} in every run",
                       report.verdict == Verdict::identical ? ", and does with " + label_of(changes) : "",
                       report.verdict == Verdict::identical ? "that" : label_of(changes));
  }
  if (!remedies.empty())
    reruns.unsettled.push_back(fmt::format("A does not repeat itself, even with {}", label_of(changes)));
  return std::nullopt;
}

}  // namespace repro::commands
