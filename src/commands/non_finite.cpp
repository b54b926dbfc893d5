#include "commands/non_finite.hpp"

#include <fmt/format.h>

#include "compare/diff/health.hpp"

namespace repro::commands {
namespace {

struct SuspectStep {
  std::string stream;
  std::int64_t step;
  bool is_in_the_log;  // and not merely the one in which the program failed
};

std::optional<SuspectStep> suspect_step(const log::Run& run) {
  std::optional<SuspectStep> best;
  for (const auto& stream : run.streams) {
    const auto& segment = stream.segments.back();
    const auto first = compare::first_non_finite({stream.name, segment});
    if (!first && (segment->ending() != log::Ending::failed || segment->last_step() < 1)) continue;
    const SuspectStep found{stream.name, first ? first->step : segment->last_step() + 1, first.has_value()};
    if (!best || found.step < best->step) best = found;
  }
  return best;
}

}  // namespace

void look_into_non_finite(Rerunner& rerunner, const RunPair& runs, bool has_two_commands, diagnose::Reruns& reruns) {
  for (const bool is_b : {false, true}) {
    const auto suspect = suspect_step(log::read_run((is_b ? runs.b : runs.a).log));
    if (!suspect || !rerunner.can_afford(1)) continue;
    const auto [stream, step, is_in_the_log] = *suspect;
    auto plan = rerunner.plan({fmt::format("with step {} traced, to look for the first NaN or infinity", step), 0,
                               record::StepRange{step, step}},
                              is_b);
    if (stream == "main" || compare::is_rank(stream)) plan.recording.steps = std::max<std::int64_t>(step, 1);
    const auto traced = log::read_run(rerunner.workspace().run(plan).log);
    if (const auto* again = traced.find(stream))
      reruns.non_finite = compare::origin_of_non_finite({stream, again->segments.back()});
    if (reruns.non_finite && has_two_commands) reruns.non_finite->run = is_b ? "B" : "A";
    if (reruns.non_finite || !is_in_the_log) return;
    const auto asides = traced.launches.empty() ? std::vector<std::string>() : traced.launches.front().asides;
    reruns.unsettled.push_back(
        !asides.empty()
            ? "it could not trace " + asides.front()
            : fmt::format("no traced operator of step {} was seen to make the first NaN or infinity", step));
    return;
  }
}

}  // namespace repro::commands
