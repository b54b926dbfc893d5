#include "diagnose/rules.hpp"
#include "diagnose/examine.hpp"

namespace repro::diagnose {

namespace {

/// Causes that fit equally well keep this order.
Rules all_rules() {
  Rules all;
  for (const auto family :
       {distributed_rules, resume_rules, start_rules, setting_rules, random_rules, data_rules, arithmetic_rules})
    std::ranges::copy(family(), std::back_inserter(all));
  return all;
}

}  // namespace

std::string_view summary_of(std::string_view cause) {
  const auto rules = all_rules();
  const auto found = std::ranges::find(rules, cause, &Rule::id);
  return found == rules.end() ? "" : found->summary;
}

std::vector<Cause> rank_causes(const Case& it) {
  std::vector<std::pair<Fit, Cause>> found;
  const auto add = [&](std::string_view id, std::string_view summary, Finding finding) {
    found.emplace_back(finding.fit, Cause{std::string(id), Cause::Confidence::possible, std::string(summary),
                                          std::move(finding.evidence), std::move(finding.fix)});
  };
  for (const auto& rule : all_rules()) {
    if (auto finding = rule.test(it)) add(rule.id, rule.summary, std::move(*finding));
  }
  // A mere chance is no answer.
  if (std::ranges::all_of(found, [](const auto& one) { return one.first == Fit::faint; }))
    add("unknown", "none of the known causes fits", what_was_ruled_out(it));
  std::ranges::stable_sort(found, std::greater(), [](const auto& one) { return one.first; });
  auto& [best_fit, best] = found.front();
  if (best_fit >= Fit::likely && (found.size() == 1 || found[1].first < best_fit))
    best.confidence = Cause::Confidence::likely;

  std::vector<Cause> causes;
  for (auto& [fit, cause] : found) causes.push_back(std::move(cause));
  return causes;
}

}  // namespace repro::diagnose
