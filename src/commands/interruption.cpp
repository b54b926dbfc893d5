#include "commands/interruption.hpp"

#include <fmt/format.h>

#include <numeric>

#include "commands/judging.hpp"
#include "common/text.hpp"

namespace repro::commands {
namespace {

using overlay::Account;
using overlay::Steps;

Steps in_mid_run(const Steps& steps, const Account& account) {
  if (account.steps < 1) return {};
  return {steps.lower_bound(1), steps.lower_bound(account.steps)};
}

Steps all_writes(const Account& account) {
  Steps all;
  for (const auto& [kind, steps] : account.writes) all.merge(in_mid_run(steps, account));
  return all;
}

/// A program may save with pickle or by means of its own, of which only the files tell.
Steps saves_of(const Account& account) {
  const auto announced = in_mid_run(account.announced_saves, account);
  return announced.empty() ? all_writes(account) : announced;
}

/// The steps at which all was written that a second start has loaded.
Steps checkpoints_of(const Account& whole, const Account& second) {
  std::optional<Steps> common;
  for (const auto kind : second.loaded) {
    const auto written = whole.writes.find(kind);
    auto steps = written == whole.writes.end() ? Steps() : in_mid_run(written->second, whole);
    if (steps.empty()) continue;
    std::erase_if(steps, [&](std::int64_t step) { return common && !common->contains(step); });
    common = std::move(steps);
  }
  return common.value_or(Steps());
}

/// One within an epoch, and near the middle of the run.
std::int64_t most_telling(const Steps& saves, const Account& account) {
  return std::ranges::min(saves, {}, [&](std::int64_t step) {
    // Where no loader shows the epochs: their length divides the run's, and each step at which one ends.
    const bool knows_epochs = !account.epoch_ends.empty();
    const auto may_end_an_epoch =
        knows_epochs ? std::int64_t{account.epoch_ends.contains(step)} : std::gcd(step, account.steps);
    return std::pair(may_end_an_epoch, std::abs(2 * step - account.steps));
  });
}

/// The step from which the second start goes on; 0 where it starts anew, or after the end.
std::int64_t resumed_from(const Report& report) {
  const auto resumes = [](const StreamPair& pair) { return pair.offset > 0 && pair.offset < pair.steps_a; };
  const auto pair = std::ranges::find_if(report.streams, resumes);
  return pair == report.streams.end() ? 0 : pair->offset;
}

bool has_failed(const Rerun& second, const Report& report) {
  return second.timed_out || std::ranges::count(report.reasons, "command-failed", &Remark::id) > 0;
}

/// It may have loaded so little of the checkpoint that the logs cannot be lined up.
bool has_resumed_badly(const Rerun& second, const Report& report) {
  return report.verdict == Verdict::diverged && (resumed_from(report) > 0 || !second.account.loaded.empty());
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

Remark Interruption::not_resumed() const {
  return {"not-resumed",
          restarts ? "the second start does not resume from the first one's save. If the program needs an option to "
                     "resume, put that into the command, or give the command that resumes to --resume"
                   : "the command of --resume does not start from a step of the first run. It must load a checkpoint "
                     "that the first run saves before its end"};
}

void SaveSearch::keep(const overlay::WantedSave& save) {
  tried_.insert(save.step);
  if (whole_.account.kept_save == save.step) return;
  std::error_code ignored;
  for (const auto& folder : {whole_.folder, whole_.folder.after_save()}) remove_all(folder.path, ignored);
  whole_ = run_again_(save);
}

std::optional<Report> SaveSearch::begin() {
  if (!interruption_.is_wanted()) return std::nullopt;
  const auto account = whole_.account;
  saves_ = saves_of(account);
  auto step = interruption_.at;
  const auto next = saves_.lower_bound(step);
  const bool is_written_then = all_writes(account).contains(step);
  if (is_written_then || next != saves_.end()) {
    if (!is_written_then) step = step > 0 ? *next : most_telling(saves_, account);
    keep({step, account.announced_saves.contains(step)});
    if (whole_.account.kept_save) return std::nullopt;
  }
  const auto flaw = flaw_of(whole_, {});
  return flaw ? flaw->report : no_save(whole_, step);
}

bool SaveSearch::tries_another(const Rerun& second, const Report& report) {
  const auto account = whole_.account;
  const auto from = resumed_from(report);
  if (!interruption_.is_wanted() || from == account.kept_save) return false;
  if (has_resumed_badly(second, report) || second.timed_out) return false;
  const auto checkpoints = checkpoints_of(account, second.account);
  const auto written = all_writes(account);
  if (!checkpoints.empty()) saves_ = checkpoints;
  if (interruption_.at > 0 || written.empty()) return false;
  if (checkpoints.empty() && from > 0) return false;
  // Where it has loaded nothing, there may have been no checkpoint yet.
  const auto step = checkpoints.empty() ? *written.rbegin() : most_telling(checkpoints, account);
  if (step == from || tried_.contains(step)) return false;
  keep({step, account.announced_saves.contains(step)});
  return true;
}

bool SaveSearch::conclude(const Rerun& second, Report& report, diagnose::Reruns& reruns) const {
  if (!interruption_.is_wanted()) return false;
  const auto& account = whole_.account;
  const auto kept = account.kept_save.value_or(account.steps);
  const auto from = resumed_from(report);
  auto note = fmt::format("the second start had the files as they stood after step {} of {}", kept, account.steps);
  if (from > 0 && from != kept) note += fmt::format(", and went on from step {}", from);
  if (from > 0 && !account.epoch_ends.empty())
    note += account.epoch_ends.contains(from) ? ", at an epoch's end" : ", in mid-epoch";
  if (saves_.size() > 1) note += fmt::format(". --at picks among the saves at {}", listed_steps(saves_));
  reruns.notes.push_back(std::move(note));

  if (from > 0 || has_failed(second, report) || has_resumed_badly(second, report)) return false;
  auto reason = interruption_.not_resumed();
  if (second.account.loaded.empty()) reason.message += ". It loaded none of the files that the first run had written";
  report = only_reason(report, std::move(reason));
  return true;
}

}  // namespace repro::commands
