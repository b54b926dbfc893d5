// What keeps one run, whatever it is compared with, from being shown identical.
#pragma once

#include <string>
#include <vector>

#include "compare/source/timeline.hpp"
#include "log/run.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

/// "a.h5", or "rank1 of a.h5" where the run has several streams.
std::string subject(const log::Run& run, const std::string& stream);

bool is_rank(std::string_view stream);

/// A command that failed, or training that could not be recorded.
std::vector<Remark> launch_problems(const log::Run& run);

/// Nothing where the stream ended well.
std::optional<Remark> ending_problem(const log::Run& run, const Timeline& stream);

/// Nothing where every rank of the world, and every trial that was drawn, has a stream.
std::optional<Remark> missing_workers(const log::Run& run);

/// An --include that matches nothing has left out what was meant to be compared, as after a layer is renamed.
std::optional<Remark> unused_include(const log::Run& run);

/// Whether --steps has ended a stream, and all the others have ended well too.
bool is_cut(const log::Run& run);

/// Why the run has no steps; nothing where it has some, or traced operators.
std::optional<Remark> lack_of_steps(const log::Run& run);
/// Likewise, unless it ended well and has evaluations or saves in their place.
std::optional<Remark> emptiness(const log::Run& run);

}  // namespace repro::compare
