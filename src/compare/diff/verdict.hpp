#pragma once

#include <cstdint>
#include <vector>

#include "compare/diff/first_difference.hpp"
#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

/// A report, and what it was made from. The runs must outlive it.
struct Result {
  Report report;
  std::vector<StreamDiff> pairs{};                         // as in `report.streams`
  std::size_t first = 0;                                   // which of them has the first difference,
  std::optional<std::size_t> later{};                      // and which the later one
  std::array<std::vector<Timeline>, 2> streams{};          // all of each run, paired or not
  std::array<std::optional<Difference>, 2> out_of_sync{};  // where each run's replicas come apart
};

/// Every key of either environment.
std::vector<EnvironmentDifference> side_by_side(const log::Properties& a, const log::Properties& b);

/// Gathers the results of pairs of streams, keeps the earliest difference, and decides the verdict.
class ReportBuilder {
 public:
  ReportBuilder(const log::Run& a, const log::Run& b);

  /// Returns whether this pair now has the first difference, or is the first pair. A pair's records are kept only where
  /// the report may tell of them, since there may be a thousand ranks.
  bool add(StreamDiff result);
  void set_environments(const log::Properties& a, const log::Properties& b);

  /// Any reason rules out `identical`.
  void reason(std::optional<Remark> remark) { note(report_.reasons, std::move(remark)); }
  void left_out(std::optional<Remark> remark) { note(report_.left_out, std::move(remark)); }
  void warning(std::optional<Remark> remark) { note(report_.warnings, std::move(remark)); }
  [[nodiscard]] bool has_reasons() const { return !report_.reasons.empty(); }
  [[nodiscard]] std::int64_t steps_compared() const { return report_.steps_compared; }

  /// A failed command, training that was not recorded, and the like.
  void check_run(const log::Run& run);
  /// What the recorder, and its options, left out of this stream.
  void note_unrecorded(const Timeline& stream);
  /// What this stream's recorder could not see, or sees in another way than the other's.
  void note_unseen(const Timeline& stream, const log::Run& run, const Timeline& other);

  Result finish(const Context& context);

 private:
  static void note(std::vector<Remark>& remarks, std::optional<Remark> remark);
  void note_omissions(const Context& context);

  void take_later_steps();

  Report report_;
  std::vector<StreamDiff> pairs_;
  std::size_t first_ = 0;
  std::optional<std::size_t> later_;
  std::optional<Difference> earliest_real_;
  std::uint32_t channels_ = 0;
};

}  // namespace repro::compare
