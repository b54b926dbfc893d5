// From two runs to a report: pairs their streams, takes the earliest difference, and decides the verdict.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "common/text.hpp"
#include "compare/health.hpp"
#include "compare/pairing.hpp"
#include "compare/streams.hpp"
#include "repro/compare.hpp"

namespace repro {
namespace compare {
namespace {

// Far above any real run, and far below where adding it could overflow.
constexpr std::int64_t largest_offset = std::int64_t{1} << 48;
constexpr std::size_t most_names_in_a_remark = 5;

template <typename Names>
std::string some_of(const Names& names) {
  return join_some({names.begin(), names.end()}, most_names_in_a_remark);
}

/// Those that bear on arithmetic come first.
std::vector<EnvironmentDifference> environment_differences(const log::Properties& a, const log::Properties& b) {
  std::map<std::string, EnvironmentDifference> all;
  for (const auto& [key, value] : a) all[key].a = value;
  for (const auto& [key, value] : b) all[key].b = value;
  std::vector<EnvironmentDifference> differences;
  for (auto& [key, values] : all) {
    if (values.a != values.b) differences.push_back({key, values.a, values.b});
  }
  std::ranges::stable_sort(differences, {}, [](const EnvironmentDifference& difference) {
    const auto& key = difference.key;
    return key == "command" || key == "host" || key == "cores" ? 2 : key.starts_with('$') ? 1 : 0;
  });
  return differences;
}

bool comes_earlier(const Difference& a, const Difference& b) {
  const auto time = [](const Difference& at) {
    return std::tuple(at.step, at.moment == Difference::Moment::end, at.moment != Difference::Moment::restored,
                      log::find_channel(at.channel));
  };
  return time(a) < time(b);
}

class Comparison {
 public:
  Comparison(const log::Run& a, const log::Run& b, const DiffOptions& options)
      : a_(&a), b_(&b), options_(&options), ignore_(options.ignore) {
    report_.path_a = a.path.string();
    report_.path_b = b.path.string();
  }

  Report run() {
    const auto pairing = pair_streams(*a_, *b_, *options_);
    for (const auto* run : {a_, b_}) {
      if (auto problem = emptiness(*run)) add(report_.reasons, std::move(*problem));
    }
    const bool either_is_empty = !report_.reasons.empty();
    for (const auto& [a, b] : pairing.pairs) compare_pair(timeline(*a_, *a), timeline(*b_, *b));
    if (!either_is_empty) {
      note_unpaired(pairing.only_in_a, *a_);
      note_unpaired(pairing.only_in_b, *b_);
    }
    for (const auto* run : {a_, b_}) check_launches(*run);
    note_omissions();

    for (std::size_t i = 0; i < log::compared_channels; ++i) {
      if (channels_ & (1U << i)) report_.channels_compared.emplace_back(log::channel_names[i]);
    }
    if (!report_.first && report_.steps_compared == 0 && report_.reasons.empty()) {
      add(report_.reasons, {"nothing-compared", "no step was left to compare"});
    }
    report_.verdict = report_.first             ? Verdict::diverged
                      : report_.reasons.empty() ? Verdict::identical
                                                : Verdict::inconclusive;
    return std::move(report_);
  }

 private:
  static void add(std::vector<Remark>& remarks, Remark remark) {
    if (std::ranges::count(remarks, remark) == 0) remarks.push_back(std::move(remark));
  }

  Timeline timeline(const log::Run& run, const log::Stream& stream) {
    if (stream.segments.size() > 1) {
      add(report_.reasons, {"restarted", fmt::format("{} was recorded {} times, and only the last was compared",
                                                     subject(run, stream.name), stream.segments.size())});
    }
    return {stream.name, *stream.segments.back()};
  }

  void compare_pair(const Timeline& a, const Timeline& b) {
    const auto alignment = options_->offset ? Alignment{*options_->offset, StreamPair::Alignment::given} : align(a, b);
    auto result = diff_streams(a, b, alignment, ignore_, omissions_, options_->progress);
    report_.streams.push_back(result.pair);
    report_.steps_compared = std::max(report_.steps_compared, result.pair.steps_compared);
    report_.values_compared += result.values;
    channels_ |= result.channels;
    check_completeness(a, b, result);

    const bool is_earliest = result.first && (!report_.first || comes_earlier(*result.first, *report_.first));
    if (is_earliest || report_.streams.size() == 1) {
      const auto step = result.first ? result.first->step : std::max<std::int64_t>(alignment.offset, 0) + 1;
      report_.environment = environment_differences(a.environment_at(step), b.environment_at(step - alignment.offset));
    }
    if (result.first_tensor && (!report_.first_tensor || comes_earlier(*result.first_tensor, *report_.first_tensor))) {
      report_.first_tensor = std::move(result.first_tensor);
    }
    if (!is_earliest) return;
    report_.first = std::move(result.first);
    report_.state_before = std::move(result.state_before);
    report_.first_step = std::move(result.first_step);
    report_.drift = std::move(result.drift);
  }

  void check_completeness(const Timeline& a, const Timeline& b, const StreamDiff& result) {
    const auto name_a = subject(*a_, a.name());
    const auto name_b = subject(*b_, b.name());
    const auto problem_a = ending_problem(*a_, a);
    const auto problem_b = ending_problem(*b_, b);
    for (const auto& problem : {problem_a, problem_b}) {
      if (problem) add(report_.reasons, *problem);
    }
    if (const auto unlike = unlike_options(a, b); !unlike.empty()) {
      add(report_.reasons, {"unlike-options", "the runs were recorded with different " + join(unlike)});
    }
    if (a.last().header("id") == b.last().header("id")) {
      add(report_.warnings,
          {"same-recording", "both sides are one recording, so this shows nothing about a second run"});
    }
    if (const auto& lead = result.harmless_restore) {
      add(report_.warnings, {"restored-state", fmt::format("the resumed run starts with another {} {}, but the step "
                                                           "taken from there agrees wholly",
                                                           lead->channel, lead->name)});
    }

    const auto& pair = result.pair;
    if (pair.offset != 0) {
      add(report_.left_out, {"before-resume", fmt::format("up to step {} of {}, which the other run starts after",
                                                          std::abs(pair.offset), pair.offset > 0 ? name_a : name_b)});
    }
    const auto end_b = pair.steps_b + pair.offset;
    if (pair.steps_a == 0 && pair.steps_b == 0 && pair.offset == 0) {
      if (a_->streams.size() > 1)
        add(report_.warnings, {"no-updates", fmt::format("{} took no step in either run", a.name())});
    } else if (std::min(pair.steps_a, end_b) <= std::max<std::int64_t>(pair.offset, 0)) {
      add(report_.reasons, {"no-common-steps", fmt::format("{} and {} have no step in common", name_a, name_b)});
    } else if (pair.steps_a != end_b && options_->common_steps) {
      add(report_.left_out, {"after-common-steps", fmt::format("what follows step {} of {}, and the final state",
                                                               std::min(pair.steps_a, end_b), name_a)});
    } else if (pair.steps_a != end_b && !(pair.steps_a < end_b ? problem_a : problem_b)) {
      add(report_.reasons,
          {"lengths", fmt::format("{} ends at step {}, and {} at step {}; --common-steps compares only "
                                  "what both have",
                                  name_a, pair.steps_a, name_b, end_b)});
    }
  }

  void note_unpaired(const std::vector<std::string>& names, const log::Run& run) {
    if (names.empty()) return;
    add(report_.reasons,
        {"missing-stream", fmt::format("only {} has the stream{} {}; --stream A:B pairs by hand", run.path.string(),
                                       names.size() > 1 ? "s" : "", some_of(names))});
  }

  void check_launches(const log::Run& run) {
    for (auto& problem : launch_problems(run)) add(report_.reasons, std::move(problem));
    if (run.launches.empty() || run.launches.back().finished()) return;
    add(report_.warnings,
        {"status-unknown", fmt::format("the exit status of the command of {} is not known", run.path.string())});
  }

  void note_omissions() {
    if (options_->streams) add(report_.left_out, {"other-streams", "all but the two streams that --stream names"});
    if (const auto used = ignore_.patterns(true); !used.empty())
      add(report_.left_out, {"ignored", "--ignore " + join(used)});
    if (const auto unused = ignore_.patterns(false); !unused.empty()) {
      add(report_.warnings, {"unused-pattern", fmt::format("--ignore {} matched nothing", join(unused))});
    }
    for (const auto* run : {a_, b_}) {
      const auto& names = omissions_.only_in[run == a_ ? 0 : 1];
      if (names.empty()) continue;
      add(report_.left_out, {"one-sided", fmt::format("{}, where only {} has it", some_of(names), run->path.string())});
    }
    if (!omissions_.idle_generators.empty()) {
      add(report_.left_out, {"idle-generator", fmt::format("{}, which differs, but which neither run draws from",
                                                           some_of(omissions_.idle_generators))});
    }
    std::map<std::string, std::vector<std::string>> by_cause;
    for (const auto& [name, cause] : omissions_.unhashed) by_cause[cause].push_back(name);
    for (const auto& [cause, names] : by_cause) {
      add(report_.reasons,
          {"unhashed", fmt::format("{} could not be hashed ({}); --ignore leaves it out", some_of(names), cause)});
    }
  }

  const log::Run* a_;
  const log::Run* b_;
  const DiffOptions* options_;
  IgnoreList ignore_;
  Omissions omissions_;
  std::uint32_t channels_ = 0;
  Report report_;
};

}  // namespace
}  // namespace compare

Report diff(const std::filesystem::path& a, const std::filesystem::path& b, const DiffOptions& options) {
  if (options.offset && (*options.offset > compare::largest_offset || *options.offset < -compare::largest_offset)) {
    throw Error(
        fmt::format("no run has {} steps. Give as the offset the step of A that B starts from.", *options.offset));
  }
  const auto run_a = log::read_run(a, options.progress);
  const auto run_b = log::read_run(b, options.progress);
  return compare::Comparison(run_a, run_b, options).run();
}

std::string_view name_of(Verdict verdict) {
  return verdict == Verdict::identical ? "identical" : verdict == Verdict::diverged ? "diverged" : "inconclusive";
}

int exit_code(Verdict verdict) { return verdict == Verdict::identical ? 0 : verdict == Verdict::diverged ? 1 : 2; }

}  // namespace repro
