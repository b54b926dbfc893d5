#include "compare/diff/runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "common/text.hpp"
#include "compare/diff/batch_split.hpp"
#include "compare/diff/health.hpp"
#include "compare/diff/inspection.hpp"
#include "compare/diff/later_steps.hpp"
#include "compare/match/models.hpp"
#include "compare/match/other_models.hpp"
#include "compare/match/renamed_modules.hpp"
#include "compare/match/streams.hpp"
#include "compare/source/as_given.hpp"
#include "compare/source/whole_model.hpp"
#include "log/model_names.hpp"
#include "log/older.hpp"
#include "log/pattern.hpp"

namespace repro::compare {
namespace {

class Comparison {
 public:
  Comparison(const log::Run& a, const log::Run& b, const DiffOptions& options)
      : a_(&a), b_(&b), options_(&options), context_{IgnoreList(options.ignore), {}, options.progress}, report_(a, b) {}

  Result run() {
    const auto pairing = pair_streams(*a_, *b_, *options_);
    // Calls are all of a run only where the other takes no step either.
    trains_ = log::holds_steps(*a_) || log::holds_steps(*b_);
    for (const auto* run : {a_, b_}) report_.reason(trains_ ? lack_of_steps(*run) : emptiness(*run));
    const bool either_is_empty = report_.has_reasons();

    // What a run's own restarts leave out has no bearing on this comparison.
    Context own{IgnoreList(options_->ignore)};
    const Inspection a(*a_, own);
    const Inspection b(*b_, own);
    for (const auto& [in_a, in_b] : pairing.pairs) {
      compare_pair(a.joined(*in_a).timeline, b.joined(*in_b).timeline);
      check_restarts(*a_, a.joined(*in_a));
      check_restarts(*b_, b.joined(*in_b));
    }
    if (!either_is_empty && !a_->streams.empty() && !b_->streams.empty()) {
      note_unpaired(pairing.only_in_a, *a_, *b_);
      note_unpaired(pairing.only_in_b, *b_, *a_);
    }
    for (const auto* inspection : {&a, &b}) {
      report_.check_run(inspection->run());
      if (!options_->streams) report_.reason(missing_workers(inspection->run()));
      for (auto& warning : inspection->warnings()) report_.warning(std::move(warning));
    }
    compare_files();
    if (options_->streams) report_.left_out({{"other-streams", "all but the two streams that --stream names"}});
    if (!any_difference_ && report_.steps_compared() == 0 && !any_operators_or_calls_ && !report_.has_reasons()) {
      report_.reason({{"nothing-compared", "no step was left to compare"}});
    }
    auto result = report_.finish(context_);
    result.streams = {a.timelines(), b.timelines()};
    result.out_of_sync = {a.out_of_sync(), b.out_of_sync()};
    if (result.report.first) result.report.split = find_split(result);
    return result;
  }

 private:
  static std::int64_t count_calls(const Timeline& stream) {
    std::size_t calls = 0;
    for (std::int64_t step = 0; step <= stream.last_record(); ++step)
      calls += calls_in(stream.record(step), {}).all.size();
    return static_cast<std::int64_t>(calls);
  }

  /// Files follow from all the rest, so they are asked only where that agrees.
  void compare_files() {
    if (options_->streams || options_->models || a_ == b_) return;
    const auto& pairs = report_.pairs();
    const bool have_ended_alike = std::ranges::all_of(pairs, &StreamPair::end_compared);
    if (any_difference_ || languages_differ_ || !have_ended_alike) {
      if (has_files(*a_, *b_) && !report_.has_diverged())
        report_.left_out({{"not-covered", "the files that were written"}});
      return;
    }
    const auto longest = std::ranges::max_element(pairs, {}, &StreamPair::steps_a);
    const StreamPair of_no_stream{"main", "main", a_->path.string(), b_->path.string()};
    const auto pair = longest == pairs.end() ? of_no_stream : *longest;
    auto files = diff_files(*a_, *b_, pair, context_.ignore);
    any_difference_ = files.first.has_value();
    report_.add_files(std::move(files), pair);
  }

  void compare_pair(const Timeline& recorded_a, const Timeline& recorded_b) {
    const auto a = as_given(recorded_a, recorded_b).against(recorded_b);
    auto b = as_given(recorded_b, recorded_a).against(recorded_a);
    const auto alignment = options_->offset ? Alignment{*options_->offset, StreamPair::Alignment::given} : align(a, b);
    auto renamings = pair_models(a, b, alignment.offset);
    std::ranges::move(pair_other_models(a, b, alignment.offset), std::back_inserter(renamings));
    b = b.renamed(renamings);
    note_renamings(renamings);
    b = with_modules_of(a, b, /*start_alike=*/alignment.offset == 0);
    auto result = diff_streams(a, b, alignment, context_);
    if (a.last_step() == 0 && b.last_step() == 0 && Terms(a, b).seen.has(log::Subject::evaluation_input))
      result.pair.calls_compared = std::min(count_calls(a), count_calls(b));
    look_past_onset(result, context_, options_->tolerance);
    if (a_->path != b_->path || a.name() == b.name()) {
      result.pair.side_a = a_->path.string();
      result.pair.side_b = b_->path.string();
    }
    any_difference_ = any_difference_ || result.first;
    languages_differ_ = languages_differ_ || a.is_cpp() != b.is_cpp();
    any_operators_or_calls_ = any_operators_or_calls_ || result.pair.operators_compared > 0 ||
                              result.pair.calls_compared > 0 ||
                              (result.channels & 1U << static_cast<unsigned>(log::Channel::loss)) != 0;
    check_recordings(a, b);
    report_.reason(result.unsettled_restore);
    note_trace(a, b, result);
    check_lengths(a, b, result.pair);
    const auto step = result.first ? result.first->step : std::max<std::int64_t>(alignment.offset, 0) + 1;
    if (report_.add(std::move(result)))
      report_.set_environments(a.environment_at(step), b.environment_at(step - alignment.offset));
  }

  void note_renamings(const std::vector<Renaming>& renamings) {
    std::vector<std::string> pairs;
    for (const auto& it : renamings)
      pairs.push_back(fmt::format("`{}{}*` as `{}*`", log::prefix_of(it.model), it.path, it.prefix + it.new_path));
    if (pairs.empty()) return;
    report_.warning(
        {{"other-names", fmt::format("{} met its models in another order or shape, so this report names its {}",
                                     b_->path.string(), join_some(pairs, 4))}});
  }

  Timeline with_modules_of(const Timeline& a, const Timeline& b, bool start_alike) {
    const auto renamings = pair_renamed_modules(a, b, start_alike);
    std::vector<std::string> pairs;
    for (const auto& it : renamings) {
      if (const auto own = log::prefix_of(it.model) + it.path; own != it.prefix + it.new_path)
        pairs.push_back(fmt::format("`{}` as `{}`", own, it.prefix + it.new_path));
    }
    if (pairs.empty()) return b;
    report_.warning({{"renamed-modules", fmt::format("the modules of {} have other names, so this report names its {}",
                                                     b_->path.string(), join_some(pairs, 3))}});
    return b.renamed(renamings);
  }

  void note_trace(const Timeline& a, const Timeline& b, const StreamDiff& result) {
    const auto in_a = a.last().header("ops");
    const auto in_b = b.last().header("ops");
    if (in_a.empty() != in_b.empty()) {
      report_.left_out({{"one-trace", "operators, which only one run traced"}});
    } else if (result.first && !in_a.empty() && result.pair.operators_compared == 0 && !result.first->op &&
               !a.is_traced(result.first->step)) {
      report_.left_out({{"late-trace", fmt::format("the operators of step {0}; record both runs with --ops {0}",
                                                   result.first->step)}});
    } else if (!in_a.empty() && (in_a != "0:" || in_b != "0:") && !result.first) {
      report_.left_out({{"other-operators", fmt::format("operators, but for --ops {}", in_a)}});
    }
  }

  void check_restarts(const log::Run& run, const Joined& stream) {
    if (!stream.was_restarted) return;
    report_.left_out({{"before-restart",
                       fmt::format("in {}, all that came between the step that a restart begins from and that restart",
                                   run.path.string())}});
    for (const auto& restart : stream.replacing) {
      report_.reason({{"replaced-steps", fmt::format("in {}, {} replaces steps that it does not repeat, and they were "
                                                     "not compared; record different programs into different folders",
                                                     run.path.string(), restart)}});
    }
  }

  void check_recordings(const Timeline& a, const Timeline& b) {
    report_.reason(ending_problem(*a_, a));
    report_.reason(ending_problem(*b_, b));
    if (const auto unlike = unlike_options(a, b); !unlike.empty()) {
      const bool at_restarts = !unlike_options(a, a).empty() || !unlike_options(b, b).empty();
      report_.reason(
          {{"unlike-options", fmt::format("{} were recorded with different {}",
                                          at_restarts ? "a run and its restart" : "the runs", join(unlike))}});
    }
    report_.note_unrecorded(a);
    report_.note_unrecorded(b);
    report_.note_unseen(a, *a_);
    report_.note_unseen(b, *b_);
    if (a.last().header("id") == b.last().header("id")) {
      report_.warning({{"same-recording", "both sides are one recording, so this shows nothing about a second run"}});
    }
  }

  void check_lengths(const Timeline& a, const Timeline& b, const StreamPair& pair) {
    const auto name_a = subject(*a_, a.name());
    const auto name_b = subject(*b_, b.name());
    if (pair.offset != 0) {
      report_.left_out(
          {{"before-resume", fmt::format("up to step {} of {}, which the other run starts after", std::abs(pair.offset),
                                         pair.offset > 0 ? pair.side_a : pair.side_b)}});
    }
    const auto end_b = pair.steps_b + pair.offset;
    const auto common_end = std::min(pair.steps_a, end_b);
    if (pair.steps_a == 0 && pair.steps_b == 0 && pair.offset == 0) {
      if (a_->streams.size() > 1 && pair.operators_compared == 0 && pair.calls_compared == 0)
        report_.warning({{"no-updates", fmt::format("{} took no step in either run", a.name())}});
    } else if (common_end <= std::max<std::int64_t>(pair.offset, 0) && pair.operators_compared == 0) {
      report_.reason({{"no-common-steps", fmt::format("{} and {} have no step in common", name_a, name_b)}});
    } else if (pair.steps_a != end_b && options_->common_steps) {
      report_.left_out(
          {{"after-common-steps", fmt::format("what follows step {} of {}, and the final state", common_end, name_a)}});
    } else if (pair.steps_a != end_b && (pair.steps_a < end_b ? a : b).last().ending() == log::Ending::ok) {
      // Only another command can have asked for another length.
      const bool may_be_meant =
          pair.offset == 0 && a.last().environment_at(0)["command"] != b.last().environment_at(0)["command"];
      report_.reason(
          {{"lengths",
            fmt::format("{} ends at step {}, and {} at step {}. Look at what ends the loop{}", name_a, pair.steps_a,
                        name_b, end_b,
                        may_be_meant ? "; only if one was meant to be shorter, give repro-diff --common-steps"
                                     : ", such as a count of steps or early stopping")}});
    }
  }

  /// Whether it only evaluates or saves, and is no rank or trial, which would have had to train.
  static bool only_calls(const log::Stream& stream) {
    const auto& segment = *stream.segments.back();
    if (takes_steps(stream) || !segment.has_end_record() || !segment.sees(log::Subject::evaluation_input)) return false;
    const bool has_loss = segment.commit(1).channels & 1U << static_cast<unsigned>(log::Channel::loss);
    return !has_loss && !is_rank(stream.name) && !stream.name.starts_with("trial");
  }

  void note_unpaired(const std::vector<const log::Stream*>& streams, const log::Run& run, const log::Run& other) {
    std::vector<std::string> names;
    std::vector<std::string> asides;
    for (const auto* stream : streams) {
      const bool is_aside = (trains_ && only_calls(*stream)) ||
                            log::would_be_missed(*stream->segments.back(), *other.streams.front().segments.back());
      (is_aside ? asides : names).push_back(stream->name);
    }
    if (!asides.empty())
      report_.left_out({{"one-sided", fmt::format("{}, which only {} has", join_some(asides), run.path.string())}});
    if (names.empty()) return;
    const bool trials = std::ranges::any_of(names, [](const std::string& name) { return name.starts_with("trial"); });
    const auto* example = !trials      ? "A:B pairs by hand"
                          : &run == a_ ? "match:main finds a trial by its settings"
                                       : "main:match finds a trial by its settings";
    report_.reason({{"missing-stream", fmt::format("only {} has the stream{} {}; --stream {}", run.path.string(),
                                                   names.size() > 1 ? "s" : "", join_some(names), example)}});
  }

  const log::Run* a_;
  const log::Run* b_;
  const DiffOptions* options_;
  Context context_;
  ReportBuilder report_;
  bool any_difference_ = false;
  bool any_operators_or_calls_ = false;
  bool languages_differ_ = false;
  bool trains_ = false;
};

Result inspect(const log::Run& run, const DiffOptions& options) {
  Context context{IgnoreList(options.ignore), {}, options.progress};
  ReportBuilder report(run, run);
  report.reason(emptiness(run));
  bool has_pairs = false;
  Checks checks;
  checks.restart = [&](const Restart& restart) {
    has_pairs = true;
    if (report.add(restart.diff)) report.set_environments(restart.environment_before, restart.environment_after);
    report.reason(restart.diff.first ? std::nullopt : restart.doubt);
    report.left_out(restart.unchecked);
  };
  checks.stream = [&](const Timeline& stream) {
    report.reason(ending_problem(run, stream));
    report.note_unrecorded(stream);
  };
  checks.replica = [&](const StreamDiff& replica) {
    has_pairs = true;
    report.add(replica);
    report.left_out({{"replica-data", "all but the weights of replicas, since each has its own data"}});
    if (replica.pair.steps_a == replica.pair.steps_b) return;
    report.reason({{"lengths", fmt::format("{} ends at step {}, and {} at step {}", replica.pair.a,
                                           replica.pair.steps_a, replica.pair.b, replica.pair.steps_b)}});
  };
  const Inspection inspection(run, context, checks);
  report.left_out(inspection.lone_ranks());
  report.check_run(run);
  report.reason(missing_workers(run));
  if (!has_pairs) {
    report.reason({{"nothing-compared",
                    fmt::format("{} has no replicas and no restarts. Give a second log, --stream A:B or --model A:B",
                                run.path.string())}});
  }
  auto result = report.finish(context);
  result.streams[0] = inspection.timelines();
  result.out_of_sync[0] = inspection.out_of_sync();
  return result;
}

void check_options(const DiffOptions& options) {
  if (options.offset && !log::is_a_step_count(*options.offset)) {
    throw Error(
        fmt::format("no run has {} steps. Give as the offset the step of A that B starts from.", *options.offset));
  }
  if (!options.tolerance) return;
  if (options.tolerance->horizon < 1) throw Error("a horizon of no steps would compare no floats. Give 1 or more.");
  const auto check = [](double limit) {
    if (!(limit >= 0 && limit < 1))
      throw Error(fmt::format("{} is no tolerance. Give a relative distance from 0 to below 1, such as 1e-4.", limit));
  };
  check(options.tolerance->relative);
  for (const auto& [name, limit] : options.tolerance->channels) {
    check(limit);
    if (const auto channel = log::find_channel(name);
        !channel || !(log::is_computed(*channel) || channel == log::Channel::batch)) {
      throw Error(
          fmt::format("\"{}\" is no channel of floats. Give a tolerance for batch, loss, gradient, weight, buffer, "
                      "optimizer, output or metric.",
                      name));
    }
  }
}

}  // namespace

void read_tolerance(std::string_view text, Tolerance& tolerance) {
  for (const auto& part : text.empty() ? std::vector<std::string>(1) : log::patterns_in({std::string(text)})) {
    const auto equals = part.find('=');
    // Not strtod, which follows the program's locale.
    std::istringstream number(part.substr(equals + 1));
    number.imbue(std::locale::classic());
    double value = 0;
    if (!(number >> value) || !(number >> std::ws).eof())
      throw Error(
          fmt::format("\"{}\" is no tolerance. Give a relative distance, as in 1e-4 or 1e-4,weight=1e-2.", part));
    (equals == std::string::npos ? tolerance.relative : tolerance.channels[lowered(trimmed(part.substr(0, equals)))]) =
        value;
  }
}

bool have_other_layouts(const log::Run& a, const log::Run& b) {
  const auto in_a = layout_of(a);
  const auto in_b = layout_of(b);
  return !in_a.empty() && !in_b.empty() && in_a != in_b;
}

Result compare_runs(const log::Run& given_a, const log::Run& given_b, const DiffOptions& options) {
  check_options(options);
  if (&given_a == &given_b) return Comparison(given_a, given_b, options).run();
  const auto a = log::in_steps_of(given_a, given_b);
  const auto b = log::in_steps_of(given_b, given_a);
  if (!options.tolerance || options.streams || !have_other_layouts(a, b)) return Comparison(a, b, options).run();
  auto aligned = options;
  aligned.offset = options.offset.value_or(0);
  const auto whole_a = as_whole_model(a);
  const auto whole_b = as_whole_model(b);
  auto result = Comparison(whole_a, whole_b, aligned).run();
  result.report.left_out.push_back(
      {"other-layout",
       "losses, outputs, generators, buffers, frozen weights and what is saved, since the runs have other "
       "layouts: each run's ranks were added up"});
  return result;
}

Result compare_within(const log::Run& run, const DiffOptions& options) {
  if (options.streams) return compare_runs(run, run, options);
  if (options.offset || options.tolerance) {
    throw Error(fmt::format("{} needs two sides. Give a second log, or --stream A:B.",
                            options.offset ? "an offset" : "a tolerance"));
  }
  return inspect(run, options);
}

Result compare_models(const TwoModels& models, DiffOptions options) {
  // Their steps were paired when they were separated.
  options.offset = 0;
  auto result = compare_runs(models.runs[0], models.runs[1], options);
  auto& left_out = result.report.left_out;
  left_out.insert(left_out.end(), models.left_out.begin(), models.left_out.end());
  return result;
}

}  // namespace repro::compare
