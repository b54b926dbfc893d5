#include <fmt/format.h>

#include "common/text.hpp"
#include "report/lock_step.hpp"
#include "report/phrases.hpp"
#include "report/render.hpp"

namespace repro::report {
namespace {

/// The text must be `printable` already, but for its line ends. XML also forbids U+FFFE and U+FFFF.
std::string xml_escaped(std::string_view text) {
  std::string escaped;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (const auto next = text.substr(i, 3); next == "\uFFFE" || next == "\uFFFF") {
      escaped += "\uFFFD";
      i += 2;
    } else {
      escaped += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : c == '"' ? "&quot;" : std::string(1, c);
    }
  }
  return escaped;
}

}  // namespace

std::string as_junit(const diagnose::Examination& examination) {
  const auto& report = examination.report;
  const bool fails = report.verdict == Verdict::diverged;
  const bool errs = report.verdict == Verdict::inconclusive;
  const auto name =
      examination.reruns ? examination.reruns->title : fmt::format("{} against {}", report.path_a, report.path_b);
  const auto text = xml_escaped(as_text(examination, false));
  const auto body = fails || errs
                        ? fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", fails ? "failure" : "error",
                                      repro::name_of(report.verdict),
                                      xml_escaped(printable(shouted(report.verdict) + headline(examination))), text)
                        : fmt::format("<system-out>{}</system-out>", text);
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="repro-audit" tests="1" failures="{}" errors="{}" skipped="0">
    <testcase classname="repro-audit" name="{}">
      {}
    </testcase>
  </testsuite>
</testsuites>
)",
                     fails ? 1 : 0, errs ? 1 : 0, xml_escaped(printable(name)), body);
}

}  // namespace repro::report
