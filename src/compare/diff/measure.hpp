// What a mismatch is, and how large.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compare/match/entries.hpp"
#include "compare/source/values.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

/// Fills in all but the streams, the steps and the moment.
Difference measure(const RecordDiff& diff, const Mismatch& mismatch);

/// A device's generator that the other run has no counterpart of. No seed could make the two agree.
bool is_unlike_generator(const Mismatch& mismatch);

/// Whether both sides are floats of one dtype and shape that were computed or loaded, and not set by the program.
bool is_floating(const Mismatch& mismatch);

/// For a mismatch that `is_floating`: exact for a number, and otherwise from its own sketch or its channel's.
Distance distance_of(const RecordDiff& diff, const Mismatch& mismatch, std::int64_t step);

/// From the sketches of a whole channel.
Distance distance_of(const log::Record& a, const log::Record& b, log::Channel channel, std::int64_t step);

/// Keeps the largest distance of each channel. One that cannot be measured counts as the largest.
void keep_largest(std::vector<Distance>& distances, const Distance& distance);

DriftPoint drift_at(const log::Record& a, const log::Record& b, std::int64_t step);

std::vector<Tally> tallies(const RecordDiff& diff);

/// At `onset`, at doubling distances from it, and at `last`. Steps are run A's.
std::vector<DriftPoint> drift(const Timeline& a, const Timeline& b, std::int64_t offset, std::int64_t onset,
                              std::int64_t last);

/// A small input has no sketch, and kept state has none where the runs have recorded other parts of it. Such an entry
/// is judged by what it leads to.
bool may_lack_a_distance(const Mismatch& mismatch);

}  // namespace repro::compare
