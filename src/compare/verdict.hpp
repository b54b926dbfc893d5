#pragma once

#include <cstdint>
#include <vector>

#include "compare/streams.hpp"
#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

/// Gathers the results of pairs of streams, keeps the earliest difference, and decides the verdict.
class ReportBuilder {
 public:
  ReportBuilder(const log::Run& a, const log::Run& b);

  /// Returns whether this pair now has the first difference, or is the first pair.
  bool add(StreamDiff result);
  void set_environments(const log::Properties& a, const log::Properties& b);

  /// Any reason rules out `identical`.
  void reason(std::optional<Remark> remark) { note(report_.reasons, std::move(remark)); }
  void left_out(std::optional<Remark> remark) { note(report_.left_out, std::move(remark)); }
  void warning(std::optional<Remark> remark) { note(report_.warnings, std::move(remark)); }
  [[nodiscard]] bool has_reasons() const { return !report_.reasons.empty(); }
  [[nodiscard]] std::int64_t steps_compared() const { return report_.steps_compared; }

  /// A failed command, training that was not recorded, and the like.
  void check_launches(const log::Run& run);
  /// What the recording options of this stream left out.
  void note_thinning(const Timeline& stream);

  Report finish(const Context& context);

 private:
  static void note(std::vector<Remark>& remarks, std::optional<Remark> remark);
  void note_omissions(const Context& context);

  Report report_;
  std::uint32_t channels_ = 0;
};

}  // namespace repro::compare
