// Pairing the entries of two records, and finding those that differ.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compare/match/bearing.hpp"
#include "compare/match/calls.hpp"
#include "compare/match/excuses.hpp"
#include "compare/match/omissions.hpp"
#include "compare/source/ignore.hpp"
#include "compare/source/timeline.hpp"

namespace repro::compare {

/// An entry that differs, or that one run lacks.
struct Mismatch {
  std::optional<log::Entry> a;
  std::optional<log::Entry> b;
  bool other_lacks_name = false;  // and not merely this repeat of it
  // Where it is in an evaluation or a save.
  std::string_view module{};
  std::int64_t call = 0;
  bool has_other_inputs = false;

  [[nodiscard]] Bearing bearing() const { return bearing_of(a ? a->key : nullptr, b ? b->key : nullptr); }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): one side is always there
  [[nodiscard]] const log::Entry& either() const { return a ? *a : b.value(); }
};

struct RecordDiff {
  log::Record a;
  log::Record b;
  std::vector<Mismatch> mismatches{};  // in execution order
  std::array<std::int64_t, log::compared_channels> equal{};
  bool has_lone_evaluation = false;

  [[nodiscard]] std::int64_t compared() const;
  [[nodiscard]] std::uint32_t channels() const;
};

/// Compares records of two aligned streams. Steps are run A's.
class RecordComparer {
 public:
  RecordComparer(const Timeline& a, const Timeline& b, std::int64_t offset, IgnoreList& ignore, Omissions& omissions);

  /// An ordinary step, step 0, or the end.
  RecordDiff step(std::int64_t step);
  /// The state with which the resumed stream starts, against the other's at that step.
  RecordDiff restored_state();

 private:
  enum class Scope : std::uint8_t {
    whole,
    after_resume,  // the first run's record also has what came before its checkpoint
    end,
    cut_short,  // a failed run's end, which holds part of a step
  };

  void compare(RecordDiff& diff, std::int64_t step, Scope scope);
  bool compare_in_order(RecordDiff& diff, Scope scope);
  using Slots = std::vector<std::optional<std::uint64_t>>;
  /// What each entry pairs by. Nothing for one that is not compared.
  Slots slots_of(const log::Record& record, const Calls& calls, bool is_a, Scope scope);
  void compare_by_slots(RecordDiff& diff, std::int64_t step, Scope scope);
  void leave_out_lone_calls(const Calls& calls, bool is_a);
  /// Whether it is a difference that only one run has made this call.
  [[nodiscard]] bool counts_alone(const Call& call) const;
  bool counts(const log::Entry& entry, Scope scope);
  /// Returns whether the two differ.
  bool judge(RecordDiff& diff, const Mismatch& pair);
  bool judge_lone(RecordDiff& diff, Mismatch& lone, std::int64_t step, Scope scope);
  bool judge_lone_apart(RecordDiff& diff, Mismatch& lone, std::int64_t step);
  bool judge_lone_in_call(RecordDiff& diff, const Mismatch& lone, const Call& call);

  const Timeline* a_;
  const Timeline* b_;
  std::int64_t offset_;
  IgnoreList* ignore_;
  Omissions* omissions_;
  bool recorded_alike_;
  bool calls_are_the_run_;  // neither takes a step
  Excuses excuses_;
  bool skips_modes_ = false;  // in the records at hand
};

/// The recording options in which two streams or any of their segments differ, such as "--detail".
std::vector<std::string> unlike_options(const Timeline& a, const Timeline& b);

}  // namespace repro::compare
