#include "log/streams.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace repro::log {
namespace {

/// The starts of one stream, oldest first.
using Starts = std::vector<SegmentPtr>;

std::int64_t start_time(const SegmentPtr& segment) { return segment->header_number("started"); }

bool took_steps(const SegmentPtr& segment) { return segment->last_step() > 0; }

bool is_of_a_rank(const Segment& segment) { return segment.header("role").starts_with("rank"); }

/// Whether `later` begins in a state that `earlier` went through: with its weights, or with its count of updates.
bool takes_up(const Segment& later, const Segment& earlier) {
  const auto weights = later.commit(0).weights;
  const auto first = later.commit(1);
  // Several trainings may begin alike, also at the same time. Only a rank is known to have one process at a time.
  if (weights != 0 && weights == earlier.commit(0).weights)
    return is_of_a_rank(later) && first.summary == earlier.commit(1).summary;
  for (std::int64_t step = 1; step <= earlier.last_step(); ++step) {
    const auto row = earlier.commit(step);
    if (weights != 0 && row.weights == weights) return true;
    if (row.optimizer == first.optimizer && row.optimizer_step + 1 == first.optimizer_step && row.optimizer_step > 0)
      return true;
  }
  return false;
}

/// Joins the restarts that nobody has counted, among the segments of one launch.
class Restarts {
 public:
  explicit Restarts(std::vector<SegmentPtr> segments) {
    std::ranges::sort(segments, {}, start_time);
    for (const auto& segment : segments) {
      auto& of_role = by_role_[segment->header("role")];
      const auto stream = std::ranges::find_if(of_role, [&](const Starts& it) { return is_restart(segment, it); });
      (stream == of_role.end() ? of_role.emplace_back() : *stream).push_back(segment);
      if (is_of_a_rank(*segment) && segment->ending() != Ending::ok) failures_.push_back(segment);
    }
  }

  [[nodiscard]] std::map<std::string, std::vector<Starts>> by_role() && { return std::move(by_role_); }

 private:
  [[nodiscard]] bool is_restart(const SegmentPtr& later, const Starts& stream) const {
    const auto& last = *stream.back();
    const bool is_one_process = later->header("process") == last.header("process") &&
                                later->header("process_start") == last.header("process_start");
    if (is_one_process) return false;
    // A launcher starts each rank once, unless it restarts the job.
    if (const auto launcher = last.header("launcher"); !launcher.empty() && launcher == later->header("launcher"))
      return true;
    if (!was_broken_off(stream)) return false;
    if (std::ranges::none_of(stream, took_steps)) return is_of_a_rank(last);
    if (!took_steps(later)) return is_of_a_rank(last) && later->ending() != Ending::ok;
    return std::ranges::any_of(stream, [&](const SegmentPtr& it) { return took_steps(it) && takes_up(*later, *it); });
  }

  /// All ranks start again where one fails, also those that had finished.
  [[nodiscard]] bool was_broken_off(const Starts& stream) const {
    if (stream.back()->ending() != Ending::ok) return true;
    if (!is_of_a_rank(*stream.back())) return false;
    return std::ranges::any_of(failures_, [&](const SegmentPtr& failed) {
      const auto is_beside = [&](const Starts& it) {
        return it.size() >= stream.size() && it[stream.size() - 1] == failed;
      };
      return std::ranges::any_of(by_role_.at(failed->header("role")), is_beside);
    });
  }

  std::map<std::string, std::vector<Starts>> by_role_;
  std::vector<SegmentPtr> failures_;  // of ranks
};

/// Compares numbers by value, so that rank2 comes before rank10.
bool comes_before(const Stream& a, const Stream& b) {
  const auto parts = [](std::string_view name) {
    const auto digits = name.find_last_not_of("0123456789") + 1;
    return std::tuple(name.substr(0, digits), name.size(), name);
  };
  return parts(a.name) < parts(b.name);
}

/// Streams of one role are numbered in the order that their processes started, which two runs of a program share
/// even when their children race. Those that took no step come last.
auto place_in_role(const Starts& stream) {
  const auto& first = *stream.front();
  return std::tuple(std::ranges::none_of(stream, took_steps), first.header("host"),
                    first.header_number("process_start"), first.header_number("process"),
                    first.header_number("started"));
}

}  // namespace

std::vector<Stream> streams_of(std::vector<SegmentPtr> segments) {
  std::map<std::string, std::vector<SegmentPtr>> by_launch;
  for (auto& segment : segments)
    by_launch[segment->header("launch") + "/" + segment->header("attempt")].push_back(std::move(segment));

  std::map<std::string, Starts> by_name;
  for (auto& [launch, of_launch] : by_launch) {
    std::map<std::string, int> taken;
    for (auto& [role, of_role] : Restarts(std::move(of_launch)).by_role()) {
      std::ranges::sort(of_role, {}, place_in_role);
      for (const auto& starts : of_role) {
        auto name = role;
        while (taken[name]++ > 0) name = fmt::format("{}.{}", role, taken[role]);
        std::ranges::copy(starts, std::back_inserter(by_name[name]));
      }
    }
  }

  std::vector<Stream> streams;
  for (auto& [name, starts] : by_name) {
    std::ranges::sort(starts, {}, start_time);
    streams.push_back({name, std::move(starts)});
  }
  std::ranges::sort(streams, comes_before);
  return streams;
}

}  // namespace repro::log
