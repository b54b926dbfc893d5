#include "compare/diff/inspection.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "compare/diff/health.hpp"
#include "compare/diff/replicas.hpp"

namespace repro::compare {

Inspection::Inspection(const log::Run& run, Context& context) : run_(&run) {
  streams_.reserve(run.streams.size());
  std::vector<const Timeline*> ranks;
  for (const auto& stream : run.streams) {
    streams_.push_back(join_segments(stream, context));
    if (is_rank(stream.name)) ranks.push_back(&streams_.back().timeline);
  }
  replicas_ = diff_replicas(ranks, context.ignore.patterns());
}

const Joined& Inspection::joined(const log::Stream& stream) const {
  return streams_.at(static_cast<std::size_t>(&stream - run_->streams.data()));
}

std::vector<Timeline> Inspection::timelines() const {
  std::vector<Timeline> all;
  for (const auto& stream : streams_) all.push_back(stream.timeline);
  return all;
}

std::optional<Difference> Inspection::out_of_sync() const {
  std::optional<Difference> earliest;
  for (const auto& replica : replicas_) {
    if (replica.first && (!earliest || replica.first->step < earliest->step)) earliest = replica.first;
  }
  return earliest;
}

std::optional<Remark> Inspection::lone_ranks() const {
  std::vector<std::string> lone;
  for (const auto& stream : run_->streams) {
    const auto has_it = [&](const StreamDiff& it) { return it.pair.a == stream.name || it.pair.b == stream.name; };
    if (is_rank(stream.name) && std::ranges::none_of(replicas_, has_it)) lone.push_back(stream.name);
  }
  if (lone.empty() || replicas_.empty()) return std::nullopt;
  return Remark{"lone-ranks", fmt::format("{}, whose first weights no other rank has", join_some(lone, 4))};
}

std::vector<Remark> Inspection::warnings() const {
  const auto path = run_->path.string();
  std::vector<Remark> warnings;
  if (const auto earliest = out_of_sync()) {
    std::vector<std::string> apart;
    for (const auto& replica : replicas_) {
      if (replica.first) apart.push_back(replica.pair.b);
    }
    warnings.push_back(
        {"ranks-out-of-sync",
         fmt::format("in {}, {} and {} start from the same weights and come apart at step {} ({} {}): if "
                     "they are replicas, their gradients are not being averaged",
                     path, earliest->stream, join_some(apart, 4), earliest->step, earliest->channel, earliest->name)});
  }
  for (const auto& stream : streams_) {
    for (const auto& restart : stream.restarts) {
      if (const auto& first = restart.diff.first) {
        warnings.push_back(
            {"broken-seam", fmt::format("in {}, the restart {} leaves the run before it at step {} ({} {})", path,
                                        first->stream_b, first->step, first->channel, first->name)});
      } else if (restart.doubt) {
        warnings.push_back({restart.doubt->id, fmt::format("in {}, {}", path, restart.doubt->message)});
      }
    }
  }
  return warnings;
}

}  // namespace repro::compare
