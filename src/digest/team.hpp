// The program's own OpenMP threads. They are awake and have the tensors in their caches, and threads of ours would only
// compete with them. Their number is the program's choice, and stays as it is.
#pragma once

#include <functional>

namespace repro::digest {

/// How many threads `on_team` would use: 1 without OpenMP, inside a parallel region, and in a forked child, where a
/// pool that was started before the fork can hang.
int team_size();

/// Calls `work` once on each thread, with its index and their number. It must not throw.
void on_team(const std::function<void(int index, int count)>& work);

}  // namespace repro::digest
