// Walking two streams, step by step, to their first difference.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compare/diff/sides.hpp"
#include "compare/match/steps.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

struct StreamDiff {
  StreamPair pair;
  std::optional<Sides> sides;
  std::optional<RecordDiff> onset;  // where `first` was found
  std::int64_t values = 0;
  std::uint32_t channels = 0;
  std::optional<Difference> first;
  std::optional<Difference> first_tensor;
  bool results_differ = false;  // and not only conditions
  std::vector<Tally> state_before;
  std::vector<Tally> first_step;
  std::vector<DriftPoint> drift;
  std::vector<Difference> leads;
  /// How the restored state differs, where the step taken from it agrees all the same.
  std::optional<Difference> harmless_restore;
  /// Where all steps agree, and none of them holds what was restored differently.
  std::optional<Remark> unsettled_restore;

  // What follows the first difference, where that has been looked into.
  std::optional<Rounding> rounding;
  std::optional<Spot> real;  // the first difference that is not rounding
  std::optional<Closeness> closeness;
};

/// Of two differences in different streams. Any comes earlier than none.
bool comes_earlier(const Difference& a, const std::optional<Difference>& b);

inline constexpr std::int64_t steps_between_progress = 256;

/// What the comparisons of one report share.
struct Context {
  IgnoreList ignore;
  Omissions omissions{};
  log::Progress progress{};
};

/// Steps before `from` are taken to be equal.
StreamDiff diff_streams(const Timeline& a, const Timeline& b, const Alignment& alignment, Context& context,
                        std::int64_t from = 0);

}  // namespace repro::compare
