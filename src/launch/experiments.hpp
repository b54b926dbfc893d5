// The search for the smallest set of changes that makes two runs identical.
#pragma once

#include "launch/laboratory.hpp"

namespace repro::launch {

/// Confirms the causes that it can in `examination`, and puts into `reruns` what it tried and what it could not settle.
/// Where the runs differ only now and then, one agreement could be luck, so `by_chance` asks for two.
void test_suspects(Laboratory& laboratory, diagnose::Examination& examination, diagnose::Reruns& reruns,
                   bool by_chance);

}  // namespace repro::launch
