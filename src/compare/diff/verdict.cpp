#include "compare/diff/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"
#include "compare/diff/health.hpp"
#include "compare/diff/measure.hpp"
#include "log/redaction.hpp"

namespace repro {
namespace compare {
namespace {

template <typename Names>
std::string some_of(const Names& names) {
  return join_some({names.begin(), names.end()});
}

/// Empty where none of them is worth a word.
std::string words_for(log::Subjects subjects) {
  std::vector<std::string> words;
  for (const auto& row : log::subject_rows) {
    if (subjects.has(row.subject) && !row.words.empty()) words.emplace_back(row.words);
  }
  return join(words, "; ");
}

std::set<std::string_view> names_in_gaps(const Timeline& stream, log::Subject why) {
  // Memory that was away for some steps may have come back.
  if (why != log::Subject::freed_memory) return stream.last().names_of(why);
  std::set<std::string_view> names;
  const auto end = stream.last().has_end_record() ? stream.record(stream.last_record()) : log::Record();
  for (const auto& entry : end.entries) {
    if (entry.key->subject == why) names.insert(entry.key->name);
  }
  return names;
}

}  // namespace

ReportBuilder::ReportBuilder(const log::Run& a, const log::Run& b) {
  report_.path_a = a.path.string();
  report_.path_b = b.path.string();
}

void ReportBuilder::note(std::vector<Remark>& remarks, std::optional<Remark> remark) {
  if (remark && std::ranges::count(remarks, *remark) == 0) remarks.push_back(std::move(*remark));
}

bool ReportBuilder::add(StreamDiff result) {
  if (result.real && comes_earlier(result.real->difference, earliest_real_)) {
    earliest_real_ = result.real->difference;
    result_.later = result;
  }
  if (!result_.drivers && result.pair.a == "driver" && result.pair.b == "driver") result_.drivers = result;
  if (result.closeness) add_closeness(*result.closeness);
  has_diverged_ = has_diverged_ || (result.first && (!result.closeness || result.closeness->exceeded));
  result_.results_differ = result_.results_differ || result.results_differ;
  auto& course = result_.courses.emplace_back();
  if (const auto& sides = result.sides) course.sides = {sides->a.fresh(), sides->b.fresh(), sides->offset};
  if (result.first) course.onset = record_of(*result.first);
  report_.streams.push_back(result.pair);
  report_.steps_compared = std::max(report_.steps_compared, result.pair.steps_compared);
  report_.values_compared += result.values;
  report_.leads.insert(report_.leads.end(), result.leads.begin(), result.leads.end());
  channels_ |= result.channels;
  if (const auto& lead = result.harmless_restore) {
    warning({{"restored-state",
              fmt::format("the resumed run starts with another {} {}, but the step taken from there agrees wholly",
                          lead->channel, lead->name)}});
  }
  // What a process evaluates or saves beside the training follows from that.
  const bool follows =
      report_.first && std::max(result.pair.steps_a, result.pair.steps_b) == 0 && result_.first.pair.steps_a > 0;
  if (follows) return false;
  if (result.first_tensor && comes_earlier(*result.first_tensor, report_.first_tensor))
    report_.first_tensor = result.first_tensor;
  const bool is_earliest = result.first && comes_earlier(*result.first, report_.first);
  if (!is_earliest && report_.streams.size() > 1) return false;
  if (is_earliest) {
    report_.first = result.first;
    report_.state_before = std::move(result.state_before);
    report_.first_step = std::move(result.first_step);
    report_.drift = result.drift;
  }
  result_.first_index = report_.streams.size() - 1;
  result_.first = std::move(result);
  return true;
}

void ReportBuilder::add_files(FileDiff files, const StreamPair& pair) {
  for (auto& remark : files.left_out) left_out(std::move(remark));
  if (report_.streams.empty() && !files.first) return;
  report_.values_compared += files.values;
  if (files.values > 0) channels_ |= 1U << static_cast<unsigned>(log::Channel::output);
  if (!files.first) return;
  if (report_.streams.empty()) {
    StreamDiff of_no_stream;
    of_no_stream.pair = pair;
    add(std::move(of_no_stream));
  }
  has_diverged_ = result_.results_differ = true;
  report_.first = report_.first_tensor = std::move(files.first);
}

std::vector<EnvironmentDifference> side_by_side(const log::Properties& a, const log::Properties& b) {
  std::map<std::string, EnvironmentDifference> all;
  for (const auto& [key, value] : a) all[key].a = value;
  for (const auto& [key, value] : b) all[key].b = value;
  std::vector<EnvironmentDifference> rows;
  for (const auto& [key, values] : all) rows.push_back({key, values.a, values.b});
  // Those that bear on arithmetic come first.
  std::ranges::stable_sort(rows, {}, [](const EnvironmentDifference& difference) {
    const auto& key = difference.key;
    return key == "command" || key == "host" || key == "cores" ? 2 : key.starts_with('$') ? 1 : 0;
  });
  return rows;
}

void ReportBuilder::set_environments(const log::Properties& a, const log::Properties& b) {
  report_.environment = side_by_side(a, b);
  std::erase_if(report_.environment, [](const EnvironmentDifference& row) { return row.a == row.b; });
}

void ReportBuilder::check_run(const log::Run& run) {
  for (auto& problem : launch_problems(run)) reason(std::move(problem));
  reason(unused_include(run));
  for (const auto& launch : run.launches) {
    for (const auto& aside : launch.asides)
      left_out({{aside.starts_with("operators") ? "no-trace" : "no-training", aside}});
  }
  if (run.launches.empty() || run.launches.back().finished()) return;
  warning({{"status-unknown", fmt::format("the exit status of the command of {} is not known", run.path.string())}});
}

void ReportBuilder::note_unrecorded(const Timeline& stream) {
  const auto& segment = stream.last();
  if (segment.has_end_record() && (stream.commit(stream.last_record()).flags & log::is_cut)) {
    left_out({{"steps", fmt::format("what follows step {0} (--steps {0})", segment.last_step())}});
  }
  for (const auto& row : log::subject_rows) {
    if (!(row.traits & log::trait::gap)) continue;
    if (const auto names = names_in_gaps(stream, row.subject); !names.empty())
      left_out({{"not-covered", fmt::format(fmt::runtime(row.words), some_of(names))}});
  }
  if (segment.last_step() > 0 && (segment.commit(segment.last_step()).flags & log::is_by_hand) &&
      segment.names_of(log::Subject::optimizer_class).empty())
    left_out({{"not-covered",
               "any state and settings of the code that makes the updates, which is no optimizer of torch's"}});
  std::set<std::string> secrets;
  for (const auto& key : segment.keys()) {
    if (log::holds_secret(key)) secrets.insert(fmt::format("{} {}", log::name_of(key.channel), key.name));
  }
  if (!secrets.empty()) left_out({{"secrets", fmt::format("what looks like a secret in {}", some_of(secrets))}});
  if (const auto every = segment.header_number("every"); every > 1) {
    left_out({{"every", fmt::format("gradients and state, except at multiples of {0} updates (--every {0})", every)}});
  }
  if (const auto patterns = segment.header("include"); !patterns.empty()) {
    left_out({{"include", fmt::format("gradients and state, except for --include {}", patterns)}});
  }
  if (const auto patterns = segment.header("exclude"); !patterns.empty())
    left_out({{"exclude", "--exclude " + patterns}});
}

void ReportBuilder::note_unseen(const Timeline& stream, const log::Run& run) {
  const auto unseen = log::recorded_subjects - log::given_subjects - stream.seen();
  listed_as_unseen_ = listed_as_unseen_ | unseen;
  if (const auto words = words_for(unseen); !words.empty()) {
    left_out({{"not-covered", fmt::format("what {} does not hold, since {}: {}", run.path.string(),
                                          log::why_unseen(stream.last()), words)}});
  }
}

void ReportBuilder::note_omissions(const Context& context) {
  const auto& [ignore, omissions, progress] = context;
  if (const auto used = ignore.patterns(true); !used.empty()) left_out({{"ignored", "--ignore " + join(used)}});
  if (const auto unused = ignore.patterns(false); !unused.empty()) {
    warning({{"unused-pattern", fmt::format("--ignore {} matched nothing", join(unused))}});
  }
  for (std::size_t side = 0; side < 2 && !report_.streams.empty(); ++side) {
    const auto& run = side == 0 ? report_.streams.front().side_a : report_.streams.front().side_b;
    if (!omissions.only_in[side].empty())
      left_out(
          {{"one-sided", fmt::format("{}, in steps where only {} has it", some_of(omissions.only_in[side]), run)}});
    if (!omissions.only_by[side].empty())
      left_out({{"one-sided", fmt::format("{}, where only {} has them", some_of(omissions.only_by[side]), run)}});
  }
  if (!omissions.idle_conditions.empty()) {
    warning({{"idle-condition",
              fmt::format("the runs differ in {}, which changed no result{}", some_of(omissions.idle_conditions),
                          report_.first ? " where it first differed" : "")}});
  }
  if (omissions.has_running_values)
    left_out(
        {{"before-resume",
          "values taken out of torch during training that differ, since a resumed run may begin its totals anew"}});
  if (omissions.later_forwards)
    left_out({{"not-covered",
               "the generators between the forwards of one pass, and inputs that repeat in it: the logs cut it up "
               "differently"}});
  if (const auto words = words_for(omissions.unseen - listed_as_unseen_); !words.empty())
    left_out({{"not-covered", fmt::format("what the two logs do not show alike, in some steps or all: {}", words)}});
  if (!omissions.idle_generators.empty()) {
    left_out({{"idle-generator", fmt::format("{}, which differs, but which neither run draws from while it trains",
                                             some_of(omissions.idle_generators))}});
  }
  std::map<std::string, std::vector<std::string>> by_cause;
  for (const auto& [name, cause] : omissions.unhashed) by_cause[cause].push_back(name);
  for (const auto& [cause, names] : by_cause) {
    reason({{"unhashed", fmt::format("{} could not be hashed ({}); --ignore leaves it out", some_of(names), cause)}});
  }
}

void ReportBuilder::add_closeness(const Closeness& own) {
  auto& all = report_.closeness ? *report_.closeness : report_.closeness.emplace(Closeness{own.from, own.to, {}, {}});
  all.from = std::min(all.from, own.from);
  all.to = std::min(all.to, own.to);
  for (const auto& distance : own.distances) keep_largest(all.distances, distance);
  if (auto found = own.exceeded; found && comes_earlier(*found, all.exceeded)) all.exceeded = std::move(found);
}

void ReportBuilder::take_later_steps() {
  auto rounding = report_.first ? result_.first.rounding : std::nullopt;
  if (!rounding || rounding->answer == Rounding::Answer::no) result_.later.reset();
  if (!rounding) return;
  if (result_.later) report_.later = earliest_real_;
  if (report_.later && rounding->answer == Rounding::Answer::yes) rounding->answer = Rounding::Answer::at_first;
  report_.rounding = std::move(rounding);
}

Result ReportBuilder::finish(const Context& context) {
  take_later_steps();
  note_omissions(context);
  for (std::size_t i = 0; i < log::compared_channels; ++i) {
    if (channels_ & (1U << i)) report_.channels_compared.emplace_back(log::channel_names[i]);
  }
  if (std::ranges::any_of(report_.streams, [](const StreamPair& pair) { return pair.operators_compared > 0; }))
    report_.channels_compared.emplace_back(log::name_of(log::Channel::op));
  if (report_.values_compared == 0 && report_.reasons.empty() && !report_.first)
    reason({{"nothing-compared", "nothing was left to compare"}});
  report_.verdict = has_diverged_              ? Verdict::diverged
                    : !report_.reasons.empty() ? Verdict::inconclusive
                    : report_.first            ? Verdict::close
                                               : Verdict::identical;
  return std::move(result_);
}

}  // namespace compare

std::string_view name_of(Verdict verdict) {
  return std::array{"identical", "close", "diverged", "inconclusive"}.at(static_cast<std::size_t>(verdict));
}

int exit_code(Verdict verdict) { return verdict == Verdict::diverged ? 1 : verdict == Verdict::inconclusive ? 2 : 0; }

}  // namespace repro
