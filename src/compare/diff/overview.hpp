// What one run holds, for `repro show`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compare/diff/inspection.hpp"
#include "repro/compare.hpp"

namespace repro::compare {

struct ListedEntry {
  std::string channel;
  std::string name;
  bool lead = false;
  bool hashed = true;
  Observation seen;
  std::int64_t non_finite = 0;
};

struct ListedOperator {
  std::string name;
  std::string module;
  std::string source;
  std::string backward_of;
  std::vector<Observation> outputs{};
  bool draws = false;
  bool takes_non_finite = false;
  std::int64_t non_finite = 0;  // among its outputs
};

struct StreamOverview {
  std::string name;
  std::int64_t steps = 0;
  std::size_t segments = 1;
  log::Ending ending = log::Ending::unfinished;
  std::int64_t process = 0;
  log::Properties config;
  log::Properties environment;
  std::vector<std::string> environment_changes;
  std::optional<std::string> first_loss;
  std::optional<std::string> last_loss;
  std::int64_t listed_step = 0;
  std::vector<ListedEntry> entries;
  std::vector<ListedOperator> operators;
};

struct Overview {
  std::string path;
  std::vector<log::Launch> launches;
  std::vector<StreamOverview> streams;
  std::vector<Remark> warnings;
};

struct OverviewOptions {
  std::optional<std::string> stream;
  std::optional<std::int64_t> step;  // by default the first; one past the last is the end record
};

Overview overview(const Inspection& inspection, const OverviewOptions& options);

}  // namespace repro::compare
