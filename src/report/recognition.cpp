#include <algorithm>

#include "common/text.hpp"
#include "report/render.hpp"

namespace repro::report {

// Each pattern goes on to a part that a user's own file of that format would not have.
bool is_report(std::string_view start) {
  const auto fits = [&](const std::string& pattern) { return matches_glob(pattern + "*", start); };
  const auto headline = start.substr(0, start.find('\n'));
  const auto body = start.substr(headline.size());
  for (const std::string verdict : {"IDENTICAL", "CLOSE", "DIVERGED", "INCONCLUSIVE"}) {
    const bool has_rows =
        body.starts_with("\n\n  ") || body.starts_with("\n\nCONFIRMED: ") || body.starts_with("\n\nFOUND: ");
    if (has_rows && (headline.starts_with(verdict + " ") || headline.starts_with(verdict + ":"))) return true;
    if (headline.starts_with("### " + verdict) && body.starts_with("\n\n| | |\n|---|---|\n")) return true;
  }
  return fits("{\n  \"schema\": ?,\n  \"verdict\": \"*\",\n  \"a\": ") ||
         fits("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"repro-audit\"") ||
         fits("<!doctype html>\n*\n<title>repro-diff</title>\n<style>");
}

}  // namespace repro::report
