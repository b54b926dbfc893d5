// Pairing the entries of two records, and finding those that differ.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compare/match/excuses.hpp"
#include "compare/source/ignore.hpp"
#include "compare/source/timeline.hpp"

namespace repro::compare {

/// An entry that differs, or that one run lacks.
struct Mismatch {
  std::optional<log::Entry> a;
  std::optional<log::Entry> b;
  bool other_lacks_name = false;  // and not merely this repeat of it

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): one side is always there
  [[nodiscard]] const log::Entry& either() const { return a ? *a : b.value(); }
};

struct RecordDiff {
  log::Record a;
  log::Record b;
  std::vector<Mismatch> mismatches{};  // in execution order
  std::array<std::int64_t, log::compared_channels> equal{};

  [[nodiscard]] std::int64_t compared() const;
  [[nodiscard]] std::uint32_t channels() const;
};

/// What could not be compared, over all steps.
struct Omissions {
  std::array<std::set<std::string>, 2> only_in;  // "channel name", for A and for B
  std::set<std::string> idle_generators;
  bool later_forwards = false;                  // of one pass, where only one log tells them apart
  bool modes = false;                           // of models that the two logs do not see alike
  std::map<std::string, std::string> unhashed;  // with the reason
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
  bool counts(const log::Entry& entry, Scope scope);
  /// Returns whether the two differ.
  bool judge(RecordDiff& diff, const Mismatch& pair);
  bool judge_lone(RecordDiff& diff, Mismatch& lone, std::int64_t step, Scope scope);

  const Timeline* a_;
  const Timeline* b_;
  std::int64_t offset_;
  IgnoreList* ignore_;
  Omissions* omissions_;
  bool recorded_alike_;
  bool joins_forwards_;
  Excuses excuses_;
  bool skips_modes_ = false;  // in the records at hand
};

/// The recording options in which two streams or any of their segments differ, such as "--detail".
std::vector<std::string> unlike_options(const Timeline& a, const Timeline& b);

}  // namespace repro::compare
