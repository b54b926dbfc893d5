#include "commands/interruption.hpp"

#include <fmt/format.h>

#include <numeric>

#include "commands/judging.hpp"
#include "common/text.hpp"

namespace repro::commands {
namespace {

using Steps = std::set<std::int64_t>;

Steps in_mid_run(const Steps& steps, const overlay::Account& account) {
  if (account.steps < 1) return {};
  return {steps.lower_bound(1), steps.lower_bound(account.steps)};
}

/// A program may save with pickle or by means of its own, of which only the files tell.
Steps saves_of(const overlay::Account& account) {
  const auto announced = in_mid_run(account.announced_saves, account);
  return announced.empty() ? in_mid_run(account.writes, account) : announced;
}

std::string listed_steps(const Steps& steps) {
  constexpr std::size_t most = 8;
  std::vector<std::string> words;
  for (const auto step : steps) words.push_back(std::to_string(step));
  return fmt::format("step{} {}", steps.size() == 1 ? "" : "s", join_some(words, most));
}

Report no_save(const Rerun& whole, std::int64_t at) {
  const auto& account = whole.account;
  const auto saves = saves_of(account);
  Report report;
  report.path_a = report.path_b = whole.log.string();
  if (account.steps == 0) {
    report.reasons = {{"no-steps", std::string("the run takes no step. ") + finished_checkpoint_advice}};
    return report;
  }
  report.reasons = {
      {"no-save",
       saves.empty()
           ? fmt::format(
                 "the run saves nothing between its first step and its last, which is step {}, so there is nothing "
                 "to resume from. Let it run for longer, or save more often",
                 account.steps)
           : fmt::format(
                 "the run takes {}, and has no complete save from step {} on that another step follows. It saves "
                 "after {}: give one to --at",
                 counted(account.steps, "step"), at, listed_steps(saves))}};
  return report;
}

}  // namespace

std::optional<overlay::WantedSave> choose_save(const overlay::Account& account, std::int64_t at) {
  const auto saves = saves_of(account);
  if (in_mid_run(account.writes, account).contains(at)) return {{at, account.announced_saves.contains(at)}};
  const auto first = saves.lower_bound(at);
  if (first == saves.end()) return std::nullopt;
  const auto rank = [&](std::int64_t step) {
    // Where no loader shows the epochs: their length divides the run's, and each step at which one ends.
    const bool knows_epochs = !account.epoch_ends.empty();
    const auto may_end_an_epoch =
        knows_epochs ? std::int64_t{account.epoch_ends.contains(step)} : std::gcd(step, account.steps);
    return std::pair(may_end_an_epoch, std::abs(2 * step - account.steps));
  };
  const auto step = at > 0 ? *first : std::ranges::min(saves, {}, rank);
  return {{step, account.announced_saves.contains(step)}};
}

void Interruption::validate(bool resumes, const RerunOptions& options) const {
  if (at > 0 && !resumes) throw Error("--at picks the save to resume from. Add --restart or --resume.");
  if (is_wanted() && options.in_place) {
    throw Error(
        "--restart and --at need the run's files as they stood in mid-run, which --in-place does not keep. Use "
        "--resume, "
        "with a checkpoint that is not overwritten.");
  }
}

std::string Interruption::as_options() const {
  return fmt::format(" --{}{}", restarts ? "restart" : "resume", at > 0 ? fmt::format(" --at {}", at) : "");
}

void Interruption::prepare(Plan& first) const {
  first.notes_saves = is_wanted();
  if (at > 0) first.keeps = {at};
}

std::optional<Report> Interruption::find_save(Rerun& whole, diagnose::Reruns& reruns,
                                              const std::function<Rerun(const overlay::WantedSave&)>& run_again) const {
  if (!is_wanted()) return std::nullopt;
  const auto saves = saves_of(whole.account);
  const auto save = choose_save(whole.account, at);
  if (save && whole.account.kept_save != save->step) {
    std::error_code ignored;
    for (const auto& folder : {whole.folder, whole.folder.after_save()}) remove_all(folder.path, ignored);
    whole = run_again(*save);
  }
  const auto kept = whole.account.kept_save;
  if (!save || !kept) {
    const auto flaw = flaw_of(whole, {});
    return flaw ? flaw->report : no_save(whole, save ? save->step : at);
  }
  const auto& epoch_ends = whole.account.epoch_ends;
  const auto* within = epoch_ends.empty() ? "" : epoch_ends.contains(*kept) ? ", at an epoch's end" : ", in mid-epoch";
  reruns.notes.push_back(fmt::format("the second start had the files as they stood after the save at step {} of {}{}",
                                     *kept, whole.account.steps, within));
  if (saves.size() > 1) reruns.notes.back() += fmt::format(". --at picks among the saves at {}", listed_steps(saves));
  return std::nullopt;
}

bool Interruption::is_passed_over(Report& report, const Rerun& second) const {
  if (!is_wanted()) return false;
  const auto any = [&](const auto& test) { return std::ranges::any_of(report.streams, test); };
  const bool resumes = any([](const StreamPair& pair) { return pair.offset > 0 && pair.offset < pair.steps_a; });
  const bool has_failed = second.timed_out || std::ranges::count(report.reasons, "command-failed", &Remark::id) > 0;
  // It may have loaded so little of the checkpoint that the logs cannot be lined up.
  const bool may_resume_badly = second.account.has_read_inherited && report.verdict == Verdict::diverged;
  if (resumes || has_failed || may_resume_badly) return false;
  auto reason = not_resumed();
  if (!second.account.has_read_inherited)
    reason.message += ". It read none of the files that the first run had written";
  report = only_reason(report, std::move(reason));
  return true;
}

Remark Interruption::not_resumed() const {
  return {"not-resumed",
          restarts ? "the second start does not resume from the first one's save. If the program needs an option to "
                     "resume, put that into the command, or give the command that resumes to --resume"
                   : "the command of --resume does not start from a step of the first run. It must load a checkpoint "
                     "that the first run saves before its end"};
}

}  // namespace repro::commands
