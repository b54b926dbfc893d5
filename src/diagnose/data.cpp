// Runs that are fed differently.
#include "common/text.hpp"
#include "diagnose/batches.hpp"
#include "diagnose/rules.hpp"

namespace repro::diagnose {
namespace {

std::string share_of(const Split::Side& side) {
  const auto parts = side.micro_batches > 1 ? fmt::format(" in {} micro-batches", side.micro_batches) : "";
  return counted(side.samples / side.ranks, "sample") + parts;
}

std::optional<Finding> batch_size(const Case& it) {
  const auto& split = it.result.report.split;
  if (!split || split->step != std::max(it.at.step, it.sides.start() + 1) || it.channel == Channel::config)
    return std::nullopt;
  if (share_of(split->a) == share_of(split->b) || (it.at.step == 0 && first_in(it.records, Channel::weight)))
    return std::nullopt;
  Finding finding{split->a.ranks == split->b.ranks ? Fit::decisive : Fit::possible,
                  {fmt::format("step {} takes {} in {}, and {} in {}", split->step, share_of(split->a), it.a,
                               share_of(split->b), it.b)},
                  "use the same batch size and the same number of micro-batches"};
  for (auto& line : it.differences({"loader.batch_size", "loader.drop_last"}))
    finding.evidence.push_back(std::move(line));
  if (split->same_samples) {
    finding.fix += ". Sums in other groups round differently, so these runs can be close at best";
  } else if (it.age() > 1 && !it.differs("loader.batch_size")) {
    finding.fix =
        it.in_language("earlier batches agree, so check the length of the data set and `drop_last`",
                       "earlier batches agree, so check the length of the data set and `DataLoaderOptions::drop_last`");
  }
  return finding;
}

std::optional<Finding> loader_workers(const Case& it) {
  if (!it.differs("loader.workers") || !first_in(it.update(), Channel::batch) || it.may_be_rounding() ||
      it.result.report.split)
    return std::nullopt;
  // Without workers, the data set draws from the training process's own generator.
  const bool moves_generator =
      it.either_has("loader.workers", "0") && it.at.draws && it.age() <= 1 && !first_in(it.records, Channel::weight);
  if (it.channel != Channel::batch && !(it.channel == Channel::rng && moves_generator)) return std::nullopt;
  const auto workers = std::max(std::strtoll(it.in_a("loader.workers").c_str(), nullptr, 10),
                                std::strtoll(it.in_b("loader.workers").c_str(), nullptr, 10));
  // A sampler's order does not depend on the workers; an iterable data set's does.
  const bool only_order = !it.either_has("loader.sampler", "_InfiniteConstantSampler") && same_samples_by(it);
  return Finding{it.age() > workers + 1 || only_order ? Fit::faint : Fit::decisive,
                 {it.differences({"loader.workers"}).front(),
                  fmt::format("each worker has generators of its own, and the batches part at step {}",
                              std::max(it.at.step, it.sides.start() + 1))},
                 "use the same `num_workers`; or seed each sample's augmentation from its index and the epoch, so that "
                 "it does not matter"};
}

std::optional<Finding> data_order(const Case& it) {
  if (it.channel != Channel::batch) return std::nullopt;
  Lines evidence;
  if (const auto step = same_samples_by(it)) {
    evidence.push_back(*step == it.at.step
                           ? fmt::format("step {} has the same samples in another order", *step)
                           : fmt::format("steps {} to {} have the same samples in another order", it.at.step, *step));
  }
  if (auto repeated = batch_seen_elsewhere(it)) evidence.push_back(std::move(*repeated));
  if (evidence.empty() || it.result.report.split) return std::nullopt;
  for (auto& line : it.differences({"loader.sampler"})) evidence.push_back(std::move(line));
  return Finding{it.is_resumed() && it.age() == 1 ? Fit::possible : Fit::likely, evidence,
                 it.in_language("sort whatever lists the data (`sorted(os.listdir(...))`, `sorted(glob(...))`, any "
                                "set), and shuffle only with a seeded generator",
                                "sort whatever lists the data (`directory_iterator` has no order), shuffle only with a "
                                "seeded generator, and keep `enforce_ordering` on")};
}

std::optional<Finding> dataset_state(const Case& it) {
  if (it.channel != Channel::batch || it.at.kind != Difference::Kind::values || it.is_rounding() ||
      it.result.report.split)
    return std::nullopt;
  const auto* fix = "draw each sample's randomness from its index and the epoch, so that the data set keeps no state";
  const auto parting = fmt::format("the batches agree up to step {}, and torch's generators still do", it.at.step - 1);
  const auto copies = it.differences({"loader.persistent_workers"});
  const bool has_workers_once = it.differs("loader.workers") && it.either_has("loader.workers", "0");
  if ((!copies.empty() || has_workers_once) && it.age() > 2) {
    return Finding{copies.empty() ? Fit::likely : Fit::decisive,
                   {parting, copies.empty() ? it.differences({"loader.workers"}).front() : copies.front(),
                    "a new worker gets a fresh copy of the data set in each epoch, and a persistent one keeps its own"},
                   fix};
  }
  if (!it.is_resumed() || !it.pair.leads.empty() || same_samples_by(it)) return std::nullopt;
  // Unrelated samples lie about 1.4 apart. A generator that starts over repeats an earlier epoch's batch.
  const bool rest_agrees = it.records.equal[static_cast<std::size_t>(Channel::batch)] > 0;
  if (it.at.relative.value_or(1) > 0.3 && (!rest_agrees || batch_seen_elsewhere(it))) return std::nullopt;
  return Finding{
      Fit::decisive,
      {fmt::format("{}, {} has the same samples, with other values in `{}`", it.when(), it.resumed(), it.at.name),
       "the global generators were restored"},
      fmt::format("save the data set's own generator or counter in the checkpoint, or {}", fix)};
}

std::optional<Finding> data_content(const Case& it) {
  if (it.channel != Channel::batch || it.is_rounding() || it.result.report.split ||
      it.at.kind == Difference::Kind::dtype || same_samples_by(it))
    return std::nullopt;
  const auto& at = it.at;
  Finding finding{
      Fit::possible,
      {},
      it.in_language("read the same files with the same preprocessing, and seed every generator that the data set "
                     "makes for itself: `numpy.random.default_rng()` with no seed differs in each run",
                     "read the same files with the same preprocessing, and seed every generator that the data set "
                     "makes for itself: `std::random_device` differs in each run")};
  if (at.kind == Difference::Kind::values || at.kind == Difference::Kind::sample_order) {
    const auto size = at.relative > 0 ? fmt::format(", about {:.1e} away", at.relative.value_or(0)) : "";
    finding.evidence.push_back(fmt::format("{}, `{}` has other values{}{}", it.when(), at.name, size,
                                           it.generators_agree() ? ", though torch's generators agree" : ""));
  } else {
    finding.evidence.push_back(fmt::format("{}, `{}` is {}", it.when(), at.name, it.values()));
  }
  // Unrelated samples lie about 1.4 apart, and may yet be the same data in another order.
  const bool same_batch_altered =
      it.records.equal[static_cast<std::size_t>(Channel::batch)] > 0 || (at.relative && at.relative < 0.3);
  finding.evidence.emplace_back(
      same_batch_altered
          ? "the rest of the batch is much the same, so these are the same samples, altered"
          : "no stretch of steps holds the same samples in both runs; if no epoch was finished, it may be their order");
  // Integers that differ from the first step on may as well have been numbered from a set.
  const bool renumbered =
      at.a && at.a->dtype.starts_with("int") && it.age() <= 1 && it.either_has("hash_seed", "random");
  if (same_batch_altered && !it.may_be_rounding() && !renumbered) finding.fit = Fit::likely;
  return finding;
}

}  // namespace

Rules data_rules() {
  return {{"batch-size", "the batches have other sizes", batch_size},
          {"loader-workers", "the loaders have other numbers of workers", loader_workers},
          {"dataset-state", "the data source keeps state of its own", dataset_state},
          {"data-order", "the data comes in another order", data_order},
          {"data-content", "the data itself differs", data_content}};
}

}  // namespace repro::diagnose
