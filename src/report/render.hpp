// A report in each of its forms.
#pragma once

#include <array>

#include "diagnose/examine.hpp"

namespace repro::report {

enum class Format : std::uint8_t { text, json, junit, markdown, html };
inline constexpr std::array format_names{"text", "json", "junit", "markdown", "html"};

std::string as_text(const diagnose::Examination& examination, bool colour);
/// The same cut to one screen, with a row that counts the rest. `whole` says where that is, as in "with --verbose".
std::string as_screen(const diagnose::Examination& examination, bool colour, std::string_view whole);
std::string as_json_text(const diagnose::Examination& examination);
/// One test case, which fails where the runs diverge and errs where that is not known.
std::string as_junit(const diagnose::Examination& examination);
std::string as_markdown(const diagnose::Examination& examination);
/// One file that works offline. The page in html/ draws it from the data that this embeds.
std::string as_html(const diagnose::Examination& examination);

inline constexpr std::size_t bytes_that_tell = 4096;

/// Whether a file that starts so is a report in one of these formats, of this release or an earlier one.
bool is_report(std::string_view start);

inline std::string render(const diagnose::Examination& examination, Format format) {
  switch (format) {
    case Format::json:
      return as_json_text(examination);
    case Format::junit:
      return as_junit(examination);
    case Format::markdown:
      return as_markdown(examination);
    case Format::html:
      return as_html(examination);
    default:
      return as_text(examination, false);
  }
}

}  // namespace repro::report
