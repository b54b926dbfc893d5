#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace repro::report {

enum class Colour : std::uint8_t { plain, green, red, yellow };

/// Terminal text: headings, and rows of a label and wrapped text. Whatever came from a log stays text.
class Page {
 public:
  explicit Page(bool colour) : colour_(colour) {}

  void heading(std::string_view lead, std::string_view rest, Colour colour = Colour::plain);
  void row(std::string_view label, std::string_view text, bool wraps = true);
  /// The label stands at the first only.
  void rows(std::string_view label, const std::vector<std::string>& texts, bool wraps = true);
  /// A blank line before the next row or heading, if one comes.
  void gap() { gap_wanted_ = !text_.empty(); }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void start_line();
  [[nodiscard]] std::string styled(std::string_view code, std::string_view text) const;

  bool colour_;
  bool gap_wanted_ = false;
  std::string text_;
};

}  // namespace repro::report
