// What a mismatch is, and how large.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compare/records.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

/// `record` is searched for the entry's leads.
Observation observe(const log::Record& record, const log::Entry& entry);

/// Fills in all but the streams, the steps and the moment.
Difference measure(const RecordDiff& diff, const Mismatch& mismatch);

/// The lead of this kind that describes the entry.
std::optional<std::uint64_t> detail(const log::Record& record, const log::Entry& entry, log::Kind kind);

std::vector<Tally> tallies(const RecordDiff& diff);

/// At `onset`, at doubling distances from it, and at `last`. Steps are run A's.
std::vector<DriftPoint> drift(const Timeline& a, const Timeline& b, std::int64_t offset, std::int64_t onset,
                              std::int64_t last);

}  // namespace repro::compare
