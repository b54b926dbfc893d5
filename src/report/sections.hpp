// What a report says, as labelled rows. Text, Markdown and HTML differ only in how they set them.
#pragma once

#include <string>
#include <vector>

#include "repro/compare.hpp"

namespace repro::report {

struct Row {
  std::string label;
  std::vector<std::string> lines;
};

using Section = std::vector<Row>;

struct Sections {
  Section difference;
  Section causes;
  Section later;
  Section scope;
};

/// No list has more than `most_lines`. Rows with nothing to say are left out.
Sections sections_of(const Report& report, std::size_t most_lines);

std::string_view name_of(Cause::Confidence confidence);

}  // namespace repro::report
