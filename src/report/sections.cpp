#include "report/sections.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "common/text.hpp"
#include "report/closeness.hpp"
#include "report/phrases.hpp"

namespace repro::report {
namespace {

using Lines = std::vector<std::string>;

class Builder {
 public:
  Builder(const Report& report, std::size_t most_lines) : report_(&report), most_lines_(most_lines) {}

  Section difference() {
    const auto& report = *report_;
    if (!report.first) return {};
    const auto& first = *report.first;
    row("first difference", (report.verdict == Verdict::diverged ? "" : when(first) + ", ") + describe(report, first));
    const auto& effect = report.first_tensor;
    if (!effect) {
      row("first effect", "none: no tensor differs in the steps that both runs have");
    } else if (effect->channel != first.channel || effect->name != first.name || effect->step != first.step) {
      row("first effect", located(*effect));
    }
    Lines equal;
    if (const auto before = describe_equal(report.state_before); !before.empty())
      equal.push_back("going in: " + before);
    if (const auto within = describe_equal(report.first_step); !within.empty())
      equal.push_back(fmt::format("at {}: {}", when(first), within));
    rows("still equal", equal);
    if (report.rounding && (report.rounding->answer != Rounding::Answer::no || !report.environment.empty() || !effect ||
                            describe_size(*effect).empty())) {
      row("only rounding?", describe_rounding(report, *report.rounding));
    } else if (effect) {
      row("size", describe_size(*effect));
    }
    if (report.split) rows("split", describe_split(*report.split));
    row("growth", describe_drift(report.drift));
    Lines leads;
    for (const auto& lead : report.leads) leads.push_back(located(lead));
    rows("lead", leads);
    if (report.closeness) rows("tolerance", describe_closeness(report, *report.closeness));
    return take();
  }

  Section causes(const std::vector<Cause>& causes) {
    if (causes.empty()) return take();
    const auto& best = causes.front();
    row(best.id == "unknown" ? "cause" : fmt::format("{} cause", name_of(best.confidence)),
        fmt::format("{} ({})", best.summary, best.id));
    rows("evidence", best.evidence);
    row(best.id == "unknown" ? "next" : "fix", best.fix);
    Lines others;
    for (const auto& cause : causes) {
      if (&cause != &best) others.push_back(fmt::format("{} ({})", cause.summary, cause.id));
    }
    rows("also possible", others);
    return take();
  }

  Section later() {
    if (!report_->later) return {};
    row("first real one", located(*report_->later));
    return causes(report_->later_causes);
  }

  Section scope() {
    const auto& report = *report_;
    rows(report.verdict == Verdict::inconclusive ? "because" : "also", messages(report.reasons));
    rows("warning", messages(report.warnings));
    Lines environment;
    for (const auto& [key, a, b] : report.environment)
      environment.push_back(fmt::format("{}: {} against {}", key, a.value_or("(none)"), b.value_or("(none)")));
    if (environment.empty() && report.first) environment.emplace_back("no difference was recorded");
    rows("environment", environment);
    row("compared", describe_scope(report));
    rows("left out", messages(report.left_out));
    return take();
  }

 private:
  static Lines messages(const std::vector<Remark>& remarks) {
    Lines lines;
    for (const auto& remark : remarks) lines.push_back(remark.message);
    return lines;
  }

  [[nodiscard]] std::string located(const Difference& difference) const {
    return fmt::format("{}{}, {}", when(difference), report_->streams.size() > 1 ? " of " + difference.stream : "",
                       describe(*report_, difference));
  }

  void row(std::string label, std::string line) {
    if (!line.empty()) rows(std::move(label), {std::move(line)});
  }

  void rows(std::string label, Lines lines) {
    if (lines.size() > most_lines_) {
      const auto more = lines.size() - (most_lines_ - 1);
      lines.resize(most_lines_ - 1);
      lines.push_back(fmt::format("and {} more, in --format json", more));
    }
    if (!lines.empty()) section_.push_back({std::move(label), std::move(lines)});
  }

  Section take() { return std::exchange(section_, {}); }

  const Report* report_;
  std::size_t most_lines_;
  Section section_;
};

}  // namespace

Sections sections_of(const Report& report, std::size_t most_lines) {
  Builder builder(report, most_lines);
  return {builder.difference(), builder.causes(report.causes), builder.later(), builder.scope()};
}

std::string_view name_of(Cause::Confidence confidence) {
  return std::array{"confirmed", "likely", "possible"}.at(static_cast<std::size_t>(confidence));
}

}  // namespace repro::report
