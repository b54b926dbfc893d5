#include <fmt/format.h>

#include "common/limit.hpp"
#include "common/text.hpp"
#include "report/lock_step.hpp"
#include "report/phrases.hpp"
#include "report/render.hpp"
#include "report/sections.hpp"

namespace repro::report {
namespace {

/// Nothing from a log becomes markup, a link or a mention. Our own `code` spans become elements, with their text
/// escaped like any other, so a backtick in a name can change the font and no more.
std::string markdown_escaped(std::string_view text) {
  const auto safe = printable(text);
  auto backticks = std::ranges::count(safe, '`') / 2 * 2;
  std::string escaped;
  for (const char c : safe) {
    if (c == '`' && backticks > 0) {
      escaped += backticks-- % 2 == 0 ? "<code>" : "</code>";
    } else if (std::string_view("\\`*_[]<>&|~#!@$").find(c) != std::string_view::npos ||
               (c == '/' && escaped.ends_with(':'))) {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace

std::string as_markdown(const diagnose::Examination& examination) {
  constexpr Limit<Beyond::abridged> most_lines{20};
  const auto& report = examination.report;
  auto text =
      fmt::format("### {}{}\n\n| | |\n|---|---|\n", shouted(report.verdict), markdown_escaped(headline(examination)));
  for (const auto& section : sections_of(examination, most_lines.most()).in_order()) {
    for (auto row : section) {
      for (auto& line : row.lines) line = markdown_escaped(line);
      const auto label = row.label.empty() ? "" : "**" + markdown_escaped(row.label) + "**";
      text += fmt::format("| {} | {} |\n", label, join(row.lines, "<br>"));
    }
  }
  return text;
}

}  // namespace repro::report
