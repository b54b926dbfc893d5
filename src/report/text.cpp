#include <fmt/format.h>

#include "common/text.hpp"
#include "report/page.hpp"
#include "report/phrases.hpp"
#include "repro/compare.hpp"

namespace repro {
namespace report {
namespace {

// The answer should fit one screen; the JSON has everything.
constexpr std::size_t most_lines = 6;

std::vector<std::string> capped(std::vector<std::string> lines) {
  if (lines.size() <= most_lines) return lines;
  const auto more = lines.size() - (most_lines - 1);
  lines.resize(most_lines - 1);
  lines.push_back(fmt::format("and {} more, in --format json", more));
  return lines;
}

std::vector<std::string> messages(const std::vector<Remark>& remarks) {
  std::vector<std::string> lines;
  lines.reserve(remarks.size());
  for (const auto& remark : remarks) lines.push_back(remark.message);
  return capped(std::move(lines));
}

void add_difference(Page& page, const Report& report, const Difference& first) {
  page.row("first difference", describe(report, first));
  const auto& effect = report.first_tensor;
  if (!effect) {
    page.row("first effect", "none: no tensor differs in the steps that both runs have");
  } else if (effect->channel != first.channel || effect->name != first.name || effect->step != first.step) {
    const auto stream = effect->stream == first.stream ? "" : " of " + effect->stream;
    page.row("first effect", fmt::format("{}{}, {}", when(*effect), stream, describe(report, *effect)));
  }

  std::vector<std::string> equal;
  if (const auto before = describe_equal(report.state_before); !before.empty()) equal.push_back("going in: " + before);
  if (const auto within = describe_equal(report.first_step); !within.empty()) {
    equal.push_back(fmt::format("at {}: {}", when(first), within));
  }
  page.rows("still equal", equal);
  if (const auto size = effect ? describe_size(*effect) : ""; !size.empty()) page.row("size", size);
  if (const auto growth = describe_drift(report.drift); !growth.empty()) page.row("growth", growth);
  std::vector<std::string> leads;
  for (const auto& lead : report.leads) {
    leads.push_back(fmt::format("{}{}, {}", when(lead), report.streams.size() > 1 ? " of " + lead.stream : "",
                                describe(report, lead)));
  }
  page.rows("lead", capped(leads));
}

}  // namespace
}  // namespace report

std::string to_text(const Report& report, bool colour) {
  using report::Colour;
  report::Page page(colour);
  switch (report.verdict) {
    case Verdict::identical:
      page.heading("IDENTICAL", report::headline(report), Colour::green);
      break;
    case Verdict::diverged:
      page.heading("DIVERGED", report::headline(report), Colour::red);
      break;
    case Verdict::inconclusive:
      page.heading("INCONCLUSIVE", report::headline(report), Colour::yellow);
      break;
  }
  page.gap();
  if (report.first) report::add_difference(page, report, *report.first);
  page.gap();
  page.rows(report.first ? "also" : "because", report::messages(report.reasons));
  page.rows("warning", report::messages(report.warnings));

  std::vector<std::string> environment;
  environment.reserve(report.environment.size());
  for (const auto& [key, a, b] : report.environment) {
    environment.push_back(fmt::format("{}: {} against {}", key, a.value_or("(none)"), b.value_or("(none)")));
  }
  if (environment.empty() && report.first) environment.emplace_back("no difference was recorded");
  page.rows("environment", report::capped(environment));
  page.row("compared", report::describe_scope(report));
  page.rows("left out", report::messages(report.left_out));
  return page.text();
}

}  // namespace repro
