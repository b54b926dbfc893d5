#include "compare/diff/inspection.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "compare/diff/health.hpp"
#include "compare/diff/replicas.hpp"

namespace repro::compare {

Inspection::Inspection(const log::Run& run, Context& context, const Checks& checks) : run_(&run) {
  streams_.reserve(run.streams.size());
  std::vector<const Timeline*> ranks;
  for (const auto& stream : run.streams) {
    auto& joined = streams_.emplace_back(Joined{{stream.name, stream.segments.back()}});
    joined.timeline = join_segments(stream, context, [&](const Restart& restart) {
      joined.was_restarted = true;
      if (restart.loses_steps) joined.replacing.push_back(restart.diff.pair.b);
      note_restart(restart);
      checks.restart(restart);
    });
    checks.stream(joined.timeline);
    if (is_rank(stream.name)) ranks.push_back(&joined.timeline);
  }
  diff_replicas(ranks, context.ignore.patterns(), [&](const StreamDiff& replica) {
    note_replica(replica);
    checks.replica(replica);
  });
}

void Inspection::note_restart(const Restart& restart) {
  const auto path = run_->path.string();
  if (const auto& first = restart.diff.first) {
    restart_warnings_.push_back(
        {"broken-seam", fmt::format("in {}, the restart {} leaves the run before it at step {} ({} {})", path,
                                    first->stream_b, first->step, first->channel, first->name)});
  } else if (restart.doubt) {
    restart_warnings_.push_back({restart.doubt->id, fmt::format("in {}, {}", path, restart.doubt->message)});
  }
}

void Inspection::note_replica(const StreamDiff& replica) {
  replicas_.insert(replica.pair.a);
  replicas_.insert(replica.pair.b);
  if (!replica.first) return;
  apart_.push_back(replica.pair.b);
  if (!out_of_sync_ || replica.first->step < out_of_sync_->step) out_of_sync_ = replica.first;
}

const Joined& Inspection::joined(const log::Stream& stream) const {
  return streams_.at(static_cast<std::size_t>(&stream - run_->streams.data()));
}

std::vector<Timeline> Inspection::timelines() const {
  std::vector<Timeline> all;
  for (const auto& stream : streams_) all.push_back(stream.timeline);
  return all;
}

std::optional<Remark> Inspection::lone_ranks() const {
  std::vector<std::string> lone;
  for (const auto& stream : run_->streams) {
    if (is_rank(stream.name) && !replicas_.contains(stream.name)) lone.push_back(stream.name);
  }
  if (lone.empty() || replicas_.empty()) return std::nullopt;
  return Remark{"lone-ranks", fmt::format("{}, whose first weights no other rank has", join_some(lone, 4))};
}

std::vector<Remark> Inspection::warnings() const {
  const auto path = run_->path.string();
  std::vector<Remark> warnings;
  if (const auto& earliest = out_of_sync_) {
    warnings.push_back(
        {"ranks-out-of-sync",
         fmt::format("in {}, {} and {} start from the same weights and come apart at step {} ({} {}): if "
                     "they are replicas, their gradients are not being averaged",
                     path, earliest->stream, join_some(apart_, 4), earliest->step, earliest->channel, earliest->name)});
  }
  warnings.insert(warnings.end(), restart_warnings_.begin(), restart_warnings_.end());
  return warnings;
}

}  // namespace repro::compare
