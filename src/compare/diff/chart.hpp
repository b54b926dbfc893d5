// The whole course of a comparison, in a bounded number of points, for drawing.
#pragma once

#include "compare/diff/verdict.hpp"

namespace repro::compare {

struct Chart {
  /// Consecutive steps, shown by the first of them that differs.
  struct Column {
    std::int64_t from = 0;
    std::int64_t to = 0;
    std::int64_t step = 0;
    bool end = false;
  };
  /// A letter for each column: `e` equal, `d` differs, `-` not compared.
  struct Row {
    std::string name;
    std::string cells;
  };
  struct Point {
    DriftPoint drift;
    std::optional<double> loss_a;
    std::optional<double> loss_b;
  };

  std::size_t pair = 0;  // of the report's streams, the one that all but `streams` is about
  std::vector<Column> columns{};
  std::vector<Row> channels{};
  std::vector<Row> streams{};
  std::vector<Point> points{};
  std::vector<Difference> tensors{};                 // all that differs at the first tensor's step
  std::vector<EnvironmentDifference> environment{};  // the keys that agree too
};

Chart chart_of(const Result& result, const DiffOptions& options);

}  // namespace repro::compare
