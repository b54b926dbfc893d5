// The traced operators of a record.
#pragma once

#include <deque>

#include "compare/source/ignore.hpp"
#include "compare/source/timeline.hpp"

namespace repro::compare {

struct TracedStep;

struct Traced {
  const TracedStep* in = nullptr;
  std::string_view name{};
  std::string_view arguments{};
  std::string_view node{};
  std::string_view module{};
  std::string_view source{};
  std::string_view weight{};        // one of the model's that it takes
  const Traced* forward = nullptr;  // of an operator in a backward pass
  std::uint64_t generator = 0;
  std::vector<log::Entry> inputs{};
  std::vector<log::Entry> outputs{};
};

/// Its operators point into it, so it stays where it is made.
struct TracedStep {
  TracedStep(const Timeline& stream, std::int64_t own_step, IgnoreList& ignore);
  TracedStep(const TracedStep&) = delete;
  TracedStep& operator=(const TracedStep&) = delete;
  ~TracedStep() = default;

  std::int64_t step;  // its stream's own
  log::Record record;
  std::deque<Traced> all;
  std::vector<const Traced*> operators;  // those that are not ignored
};

}  // namespace repro::compare
