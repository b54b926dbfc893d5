#include <array>

#include "report/page.hpp"
#include "report/phrases.hpp"
#include "report/sections.hpp"

namespace repro {

std::string to_text(const Report& report, bool colour) {
  using report::Colour;
  // The answer should fit one screen; the JSON has everything.
  constexpr std::size_t most_lines = 6;
  constexpr std::array colours{Colour::green, Colour::green, Colour::red, Colour::yellow};
  report::Page page(colour);
  page.heading(report::shouted(report.verdict), report::headline(report),
               colours.at(static_cast<std::size_t>(report.verdict)));
  const auto [difference, causes, later, scope] = report::sections_of(report, most_lines);
  for (const auto& section : {difference, causes, later, scope}) {
    page.gap();
    for (const auto& [label, lines] : section) page.rows(label, lines);
  }
  return page.text();
}

}  // namespace repro
