// The search for the smallest set of changes that makes two runs identical.
#pragma once

#include "commands/rerunner.hpp"

namespace repro::commands {

/// Confirms the causes that it can in `examination`, and puts into `reruns` what it tried and what it could not settle.
/// Where the runs differ by chance, one agreement could be luck, so a set must work in `pairs` pairs of runs.
void test_suspects(Rerunner& rerunner, diagnose::Examination& examination, diagnose::Reruns& reruns, int pairs);

}  // namespace repro::commands
