#include "compare/diff/health.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "common/text.hpp"
#include "log/pattern.hpp"

namespace repro::compare {

std::string subject(const log::Run& run, const std::string& stream) {
  return run.streams.size() > 1 ? fmt::format("{} of {}", stream, run.path.string()) : run.path.string();
}

bool is_rank(std::string_view stream) {
  return stream.starts_with("rank") && stream.size() > 4 &&
         stream.find_first_not_of("0123456789", 4) == std::string_view::npos;
}

std::vector<Remark> launch_problems(const log::Run& run) {
  std::set<std::string> have_last_word;
  for (const auto& stream : run.streams) have_last_word.insert(stream.segments.back()->header("launch"));
  std::vector<Remark> problems;
  for (const auto& launch : run.launches) {
    // A job that was killed and then continued has not failed.
    const bool continued = &launch != &run.launches.back() && !have_last_word.contains(launch.id);
    if (launch.failed() && !continued) {
      problems.push_back({"command-failed", fmt::format("the command of {} {}", run.path.string(), launch.outcome())});
    }
    for (const auto& gap : launch.gaps) {
      problems.push_back({"not-recorded", fmt::format("{} lacks part of the run: {}", run.path.string(), gap)});
    }
  }
  return problems;
}

std::optional<Remark> ending_problem(const log::Run& run, const Timeline& stream) {
  const auto who = subject(run, stream.name());
  const auto when = stream.last_step() < 1 ? "before its first step" : fmt::format("after step {}", stream.last_step());
  switch (stream.last().ending()) {
    case log::Ending::ok:
      return std::nullopt;
    case log::Ending::failed:
      return Remark{"failed", fmt::format("{} failed {}", who, when)};
    case log::Ending::damaged:
      return Remark{"damaged", fmt::format("{} is damaged or cut short {}", who, when)};
    default:
      return Remark{"unfinished", log::is_being_written(stream.last())
                                      ? fmt::format("{} is still being recorded, {}", who, when)
                                      : fmt::format("{} stops {} with no end record: it was killed, or its log could "
                                                    "not be written",
                                                    who, when)};
  }
}

std::optional<Remark> missing_workers(const log::Run& run) {
  std::int64_t drawn = 0;
  std::set<std::string> trials;
  for (const auto& stream : run.streams) {
    const auto role = stream.segments.back()->header("role");
    if (role == "driver") drawn += stream.segments.back()->last_step();
    if (role.starts_with("trial")) trials.insert(role);
  }
  if (std::ssize(trials) < drawn) {
    // The recorder reaches either all of a cluster's workers or none.
    const bool may_be_elsewhere = trials.empty() && std::ranges::none_of(run.launches, &log::Launch::failed);
    return Remark{
        "missing-trial",
        fmt::format(
            "{} has {} of the {} that were drawn{}", run.path.string(), trials.size(), counted(drawn, "trial"),
            may_be_elsewhere ? "; on an existing cluster, set RAY_RUNTIME_ENV_HOOK=repro_audit.ray_runtime_env" : "")};
  }

  std::int64_t world = 0;
  std::int64_t ranks = 0;
  for (const auto& stream : run.streams) {
    if (!is_rank(stream.name)) continue;
    ++ranks;
    auto environment = stream.segments.back()->environment_at(0);
    world = std::max<std::int64_t>(
        world, std::strtoll(environment[environment.contains("world_size") ? "world_size" : "$WORLD_SIZE"].c_str(),
                            nullptr, 10));
  }
  if (ranks >= world) return std::nullopt;
  return Remark{"missing-rank", fmt::format("{} has {} of {} ranks; gather the folders of all machines",
                                            run.path.string(), ranks, world)};
}

std::optional<Remark> unused_include(const log::Run& run) {
  std::map<std::string, bool> used;
  for (const auto& stream : run.streams) {
    const auto& segment = *stream.segments.back();
    for (const auto& text : split(segment.last_step() > 0 ? segment.header("include") : "", ',')) {
      const log::Pattern pattern(text);
      used[text] |= std::ranges::any_of(segment.keys(), [&](const log::Key& key) {
        return log::is_bulky(key.channel) && pattern.matches(key.channel, key.name);
      });
    }
  }
  for (const auto& [pattern, matched] : used) {
    if (matched) continue;
    return Remark{"unused-include",
                  fmt::format("--include {} matched no gradient or state of {}", pattern, run.path.string())};
  }
  return std::nullopt;
}

bool is_cut(const log::Run& run) {
  bool any = false;
  for (const auto& stream : run.streams) {
    const auto& segment = *stream.segments.back();
    if (segment.ending() != log::Ending::ok) return false;
    any = any || (segment.commit(segment.last_step() + 1).flags & log::is_cut);
  }
  return any;
}

std::optional<Remark> emptiness(const log::Run& run) {
  const bool has_failed = std::ranges::any_of(run.launches, &log::Launch::failed);
  return log::holds_calls(run) && !has_failed ? std::nullopt : lack_of_steps(run);
}

std::optional<Remark> lack_of_steps(const log::Run& run) {
  if (log::holds_steps(run)) return std::nullopt;
  std::set<std::string> causes;
  for (const auto& launch : run.launches) {
    if (!launch.failed()) continue;
    causes.insert(fmt::format("the command {} before any update; {}", launch.outcome(),
                              launch.missing_script.empty()
                                  ? "its own output may say why"
                                  : fmt::format("its script {} does not exist", launch.missing_script)));
  }
  const bool has_failed = !causes.empty();
  for (const auto& stream : run.streams) {
    for (const auto& segment : stream.segments) {
      if (has_failed) break;
      if (!segment->has_end_record()) {
        causes.insert("the program stopped before its first update");
      } else if (segment->header("role").starts_with("trial") || segment->header("role") == "driver") {
        causes.insert("no trial took a step or reported");
      } else if (segment->header("method") == "recorder") {
        causes.insert("the program's Recorder saw no update");
      } else {
        causes.insert("the program updated no weights");
      }
    }
  }
  for (const auto& launch : run.launches) {
    if (!launch.gaps.empty()) causes.insert("its training could not be recorded");
    if (causes.empty()) causes.insert(launch.hints.begin(), launch.hints.end());
  }
  if (causes.empty()) {
    causes.insert(
        "no process was seen to use torch. A program that links LibTorch statically can be seen only by a Recorder in "
        "it");
  }
  return Remark{"no-steps",
                fmt::format("{} has no steps: {}", run.path.string(), join({causes.begin(), causes.end()}, "; "))};
}

}  // namespace repro::compare
