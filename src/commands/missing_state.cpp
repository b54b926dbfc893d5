#include "commands/missing_state.hpp"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "commands/judging.hpp"
#include "commands/smallest_set.hpp"
#include "common/system.hpp"
#include "common/text.hpp"
#include "compare/diff/health.hpp"

namespace repro::commands {
namespace {

using record::Suspect;
using Part = record::TransplantPlan::Part;

// Most of what matters is of level 1 or below. Level 0 is for where one of the user's variables does harm.
constexpr std::array levels_in_turn{1, 2, 0, 3};

std::vector<std::string> paths_of(const std::vector<Suspect>& suspects) {
  std::vector<std::string> paths;
  for (const auto& suspect : suspects) paths.push_back(suspect.path);
  return paths;
}

/// One thing may differ at several moments. The latest says where its restore must go.
void list_missing(std::vector<diagnose::MissingState>& all, const Suspect& it, bool is_confirmed) {
  std::erase_if(all, [&](const auto& known) { return known.path == it.path && known.kind == it.kind; });
  all.push_back({it.path, it.kind, it.cause, it.what, it.a, it.b, is_confirmed, it.can_be_transplanted,
                 split(it.save, '\n'), it.save_at, split(it.restore, '\n'), it.restore_at});
}

void confirm_causes(Report& report, const std::vector<diagnose::MissingState>& missing) {
  const auto inferred = [&](std::string_view id) { return std::ranges::find(report.causes, id, &Cause::id); };
  std::vector<Cause> causes;
  for (const auto& it : missing) {
    if (!it.is_confirmed) continue;
    auto cause = std::ranges::find(causes, it.cause, &Cause::id);
    if (cause == causes.end()) {
      cause = causes.insert(
          cause, {it.cause, Cause::Confidence::confirmed, std::string(diagnose::summary_of(it.cause)), {}, {}});
    }
    cause->evidence.push_back(fmt::format("`{}`: {}", it.path, it.what));
    if (!cause->fix.empty()) cause->fix += ". ";
    if (!it.save.empty()) cause->fix += fmt::format("Save `{}` {}. ", join(it.save, "; "), it.save_at);
    cause->fix += fmt::format("Run `{}` {}", join(it.restore, "; "), it.restore_at);
  }
  if (causes.empty()) return;
  std::ranges::stable_sort(causes, {}, [&](const Cause& cause) { return inferred(cause.id); });
  report.causes = std::move(causes);
  report.later_causes.clear();
}

}  // namespace

MissingStateSearch::MissingStateSearch(const ExplainRequest& request, Rerunner& rerunner, diagnose::Reruns& reruns)
    : request_(&request),
      rerunner_(&rerunner),
      reruns_(&reruns),
      folder_(absolute(rerunner.workspace().path() / "transplants")) {
  create_directory(folder_);
  permissions(folder_, std::filesystem::perms::owner_all);
  reruns.missing_state.emplace();
}

MissingStateSearch::~MissingStateSearch() {
  std::error_code ignored;
  remove_all(folder_, ignored);
}

Variables MissingStateSearch::showing() const { return record::TransplantPlan{folder_}.as_variables(); }

Rerun MissingStateSearch::run_whole(std::string purpose, Part part, std::int64_t steps) {
  return rerunner_->run_a(
      {std::move(purpose), steps, std::nullopt, record::TransplantPlan{folder_, part, step_}.as_variables()});
}

std::optional<Report> MissingStateSearch::prepare(const Rerun& first, const Report& report) {
  const auto is_rank = [](const StreamPair& pair) { return compare::is_rank(pair.a) || pair.steps_a == 0; };
  const auto trains = [](const StreamPair& pair) { return pair.steps_a > 0; };
  step_ = report.streams.empty() ? 0 : report.streams.front().offset;
  if (step_ <= 0 ||
      (std::ranges::count_if(report.streams, trains) > 1 && !std::ranges::all_of(report.streams, is_rank))) {
    reruns_->unsettled.emplace_back(
        step_ <= 0 ? "nothing was transplanted, since the second command was not seen to start from a step of the first"
                   : "nothing was transplanted, since several processes or threads train, and are not ranks");
    return std::nullopt;
  }
  if (rerunner_->workspace().runs() + 3 > request_->budget) return std::nullopt;

  const auto control = run_whole("up to its checkpoint, to see what it holds there", Part::show, step_ + 1);
  const auto repeated = rerunner_->compare_with_itself(first, control, report.streams.front().a);
  if (repeated.verdict == Verdict::identical) write_file_atomically(folder_ / "repeats", "");
  whole_ = run_whole("keeping its state at the checkpoint", Part::give, 0);
  return rerunner_->compare_with_itself(first, whole_, report.streams.front().a);
}

bool MissingStateSearch::run(Report& report) {
  const auto suspects = all_that_works();
  if (suspects) narrow(*suspects, report);
  if (!suspects) note_failure();
  return suspects.has_value();
}

bool MissingStateSearch::attempt(const std::string& what, int level, const Suspects& chosen) {
  std::vector<std::string> ids;
  for (const auto& suspect : chosen) ids.push_back(suspect.id);
  record::choose_suspects(folder_, level, ids);
  auto plan =
      rerunner_->plan({what, 0, std::nullopt, record::TransplantPlan{folder_, Part::take}.as_variables()}, true);
  plan.inherits = &whole_;
  plan.held_to = whole_.log;
  plan.offset = step_;
  const auto run = rerunner_->workspace().run(plan);
  auto options = request_->options.comparing;
  options.offset = step_;
  const auto report = judge(whole_.log, run, options).report;
  // Each has saved checkpoints of its own.
  std::error_code ignored;
  remove_all(run.folder.path, ignored);
  reruns_->experiments.push_back(experiment_of("B " + what, report));
  found_ = record::collect_suspects(folder_);
  return report.verdict == Verdict::identical;
}

std::optional<MissingStateSearch::Suspects> MissingStateSearch::all_that_works() {
  static constexpr std::array words{"its generators, models and optimizers", "all of the program's own state",
                                    "the libraries' state too", "all that differs"};
  std::set<std::vector<std::string>> tried;
  const auto up_to = [&](int level) {
    auto some = found_;
    std::erase_if(some, [&](const Suspect& it) { return it.level > level || !it.can_be_transplanted; });
    return some;
  };
  for (const int level : levels_in_turn) {
    if (rerunner_->workspace().runs() >= request_->budget) break;
    if (!tried.empty() && (up_to(level).empty() || tried.contains(paths_of(up_to(level))))) continue;
    const bool works = attempt(fmt::format("with {} from A", words.at(static_cast<std::size_t>(level))), level, {});
    // With nothing transplanted, it is chance that has made them agree.
    if (works) return up_to(level).empty() ? std::nullopt : std::optional(up_to(level));
    tried.insert(paths_of(up_to(level)));
  }
  return std::nullopt;
}

void MissingStateSearch::narrow(const Suspects& suspects, Report& report) {
  std::vector<double> chances;
  for (const auto& suspect : suspects) chances.push_back(suspect.chance);
  Members left(suspects.size());
  std::iota(left.begin(), left.end(), 0);
  auto [needed, undecided] = smallest_set(chances, [&](const Members& members) -> std::optional<bool> {
    if (rerunner_->workspace().runs() >= request_->budget) return std::nullopt;
    Suspects chosen;
    Suspects dropped;
    for (const auto it : left) (std::ranges::count(members, it) > 0 ? chosen : dropped).push_back(suspects[it]);
    const bool works = attempt(
        fmt::format("with {}, and without {}", counted(std::ssize(chosen), "suspect"), join_some(paths_of(dropped), 3)),
        -1, chosen);
    if (works) left = members;
    return works;
  });
  auto& missing = reruns_->missing_state.emplace();
  std::ranges::sort(needed);
  for (const auto it : undecided) list_missing(missing, suspects[it], false);
  for (const auto it : needed) list_missing(missing, suspects[it], true);
  if (!undecided.empty()) {
    reruns_->unsettled.emplace_back(
        "with all that is listed, the resumed run is identical to the end, but the budget of runs ran out before each "
        "was shown to be needed; raise --budget");
  }
  confirm_causes(report, missing);
}

void MissingStateSearch::note_failure() {
  auto& missing = reruns_->missing_state.emplace();
  for (const auto& suspect : found_) {
    if (suspect.level <= 1) list_missing(missing, suspect, false);
  }
  const auto problem = read_file(folder_ / "problem");
  reruns_->unsettled.push_back(
      !problem.empty() ? "the transplant failed with " + problem
      : found_.empty() ? "nothing that could be read differs where the runs rejoin, so nothing was transplanted"
                       : "no transplant made the resumed run identical, so something that matters is out of reach");
}

}  // namespace repro::commands
