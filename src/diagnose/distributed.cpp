// Runs whose ranks do not work together alike.
#include "diagnose/rules.hpp"

namespace repro::diagnose {
namespace {

std::optional<Finding> world_size(const Case& it) {
  const auto size = [](const std::string& text) { return text.empty() ? "1" : text; };
  const auto a = size(it.in_a("world_size"));
  const auto b = size(it.in_b("world_size"));
  if (a == b || it.channel == Channel::config || it.channel == Channel::setting) return std::nullopt;
  // Weights that differ from the start have another reason, unless they are shards.
  if (const auto* weight = first_in(it.records, Channel::weight);
      weight && it.at.step == 0 && !weight->either().key->layout.starts_with("shard"))
    return std::nullopt;
  if (it.channel == Channel::rng && !it.at.draws) return std::nullopt;
  Finding finding{it.age() <= 1 ? Fit::decisive : Fit::possible,
                  {fmt::format("the world size is {} against {}", a, b)},
                  "use the same number of ranks. To train alike on another number, divide the batch size by it, so "
                  "that the global batch stays the same; the runs can then be close, not identical"};
  const auto& split = it.result.report.split;
  if (split && split->a.samples != split->b.samples) {
    finding.evidence = {fmt::format("the global batch is {} against {}, because the world size is {} against {}",
                                    split->a.samples, split->b.samples, a, b)};
  } else if (split) {
    finding.evidence.push_back(fmt::format("the global batch is {} in both, {}", split->a.samples,
                                           split->same_samples ? "with the same samples" : "but of other samples"));
    finding.fix = split->same_samples
                      ? "use the same number of ranks for bitwise equality: sums in other groups round differently"
                      : "use the same number of ranks, or deal one shuffled order out to the ranks, as "
                        "`DistributedSampler` with one seed does";
  }
  return finding;
}

std::optional<Finding> ranks_out_of_sync(const Case& it) {
  if (it.channel != Channel::gradient && it.channel != Channel::weight) return std::nullopt;
  Lines evidence;
  for (std::size_t side = 0; side < 2; ++side) {
    const auto& apart = it.result.out_of_sync[side];
    if (!apart || apart->step > (side == 0 ? it.at.step : it.at.step_b)) continue;
    evidence.push_back(fmt::format("in {}, {} and {} start from the same weights, and have other {}s from step {}",
                                   side == 0 ? it.result.report.path_a : it.result.report.path_b, apart->stream,
                                   apart->stream_b, apart->channel, apart->step));
  }
  if (evidence.empty()) return std::nullopt;
  // A fault that both runs share does not make them differ.
  const auto fit = evidence.size() == 1 ? Fit::decisive : Fit::faint;
  return Finding{
      fit, std::move(evidence),
      it.in_language("call the DistributedDataParallel wrapper and not its `.module`, leave `no_sync()` before the "
                     "last backward pass, and wrap every parameter",
                     "all-reduce every gradient, and divide it by the world size, before `optimizer.step()`")};
}

}  // namespace

Rules distributed_rules() {
  return {{"ranks-out-of-sync", "the ranks do not average their gradients", ranks_out_of_sync},
          {"world-size", "the runs have other numbers of ranks", world_size}};
}

}  // namespace repro::diagnose
