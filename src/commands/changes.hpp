// What an experiment can change inside a training process.
#pragma once

#include "diagnose/examine.hpp"
#include "process/child.hpp"

namespace repro::commands {

using process::Variables;

struct Change {
  std::string cause;
  std::string label;                     // "2 threads"
  std::vector<std::string> settings{};   // of torch and the generators: "threads=2"
  std::vector<std::string> variables{};  // "NAME=VALUE", or "NAME" to unset it
  std::string fix{};                     // for where the logs did not suggest the cause
  bool suggested = false;                // by the logs
};

using Changes = std::vector<Change>;

/// Where two changes set one thing, the later one holds.
Variables variables_for(const Changes& changes);

std::string label_of(const Changes& changes);

/// Under deterministic algorithms, an operator that has none raises an error. This asks for a warning in its place.
/// Returns false where no change is of that kind.
bool make_lenient(Changes& changes);

/// What may make a run repeat its own arithmetic. Each is to be added to those before it.
Changes remedies_for_races(const std::vector<EnvironmentDifference>& environment);

/// One thing at a time that another machine might do differently, given the environment of a run.
Changes variations(const std::vector<EnvironmentDifference>& environment);

/// What might make two runs equal if both were given it, most promising first.
Changes suspects(const diagnose::Examination& examination);

}  // namespace repro::commands
