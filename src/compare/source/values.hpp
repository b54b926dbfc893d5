// What a single entry says.
#pragma once

#include <optional>

#include "log/segment.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

/// The record's own copy of the entry; null for one that was carried over from an earlier step.
const log::Entry* locate(const log::Record& record, const log::Entry& entry);

/// `record` is searched for the entry's leads.
Observation observe(const log::Record& record, const log::Entry& entry);

/// The lead of this kind that describes the entry.
std::optional<std::uint64_t> detail(const log::Record& record, const log::Entry& entry, log::Kind kind);

/// The value of a real number.
std::optional<double> number(const log::Entry& entry);

/// Whether a generator of torch moves between the step's first forward and the end of its update.
bool draws_within(const log::Record& record);

std::optional<double> first_loss(const log::Record& record);

}  // namespace repro::compare
