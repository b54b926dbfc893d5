#include "report/page.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "common/text.hpp"

namespace repro::report {
namespace {

constexpr std::size_t text_column = 21;
constexpr std::size_t text_width = 100 - text_column;

}  // namespace

std::string Page::styled(std::string_view code, std::string_view text) const {
  return colour_ && !text.empty() ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
}

void Page::start_line() {
  if (std::exchange(gap_wanted_, false)) text_ += '\n';
}

void Page::heading(std::string_view lead, std::string_view rest, Colour colour) {
  static constexpr std::array codes = {"1", "1;32", "1;31", "1;33"};
  start_line();
  text_ += styled(codes[static_cast<std::size_t>(colour)], printable(lead)) + printable(rest) + '\n';
}

void Page::row(std::string_view label, std::string_view text, bool wraps) {
  start_line();
  const auto safe_label = printable(label);
  const auto padding = safe_label.size() + 3 < text_column ? text_column - 2 - safe_label.size() : 1;
  text_ += "  " + styled("2", safe_label) + std::string(padding, ' ');
  const auto safe = printable(text);
  std::string_view rest = safe;
  for (auto width = text_width; wraps && rest.size() > width; width = text_width - 2) {
    auto cut = rest.rfind(' ', width);
    if (cut == std::string_view::npos || cut == 0) cut = rest.find(' ', width);
    if (cut == std::string_view::npos) break;
    text_ += std::string(rest.substr(0, cut)) + '\n' + std::string(text_column + 2, ' ');
    rest.remove_prefix(cut + 1);
  }
  text_ += std::string(rest) + '\n';
}

void Page::rows(std::string_view label, const std::vector<std::string>& texts, bool wraps) {
  for (const auto& text : texts) row(std::exchange(label, ""), text, wraps);
}

}  // namespace repro::report
