#include <fmt/format.h>

#include "common/limit.hpp"
#include "html_page.hpp"
#include "report/json.hpp"
#include "report/lock_step.hpp"
#include "report/phrases.hpp"
#include "report/render.hpp"
#include "report/sections.hpp"

namespace repro::report {
namespace {

constexpr Limit<Beyond::abridged> most_lines_on_a_page{50};

Json sections_json(const diagnose::Examination& examination) {
  auto sections = sections_of(examination, most_lines_on_a_page.most());
  sections.causes.clear();
  auto all = Json::array();
  for (const auto& section : sections.in_order()) {
    if (!section.empty())
      all.push_back(list_of(section, [](const Row& row) { return Json{{"label", row.label}, {"lines", row.lines}}; }));
  }
  return all;
}

Json chain_json(const diagnose::Examination& examination) {
  if (!examination.reruns || examination.reruns->chain.empty()) return {};
  const auto& report = examination.report;
  const auto link_json = [](const diagnose::Link& it) {
    return Json{{"file", it.at.file}, {"line", it.at.line},          {"text", it.at.text},
                {"what", it.at.what}, {"first_line", it.first_line}, {"source", it.source}};
  };
  auto ends = Json::array();
  for (const auto& [name, it] :
       {std::pair("first difference", &report.first), {"first real difference", &report.later}}) {
    if (*it) ends.push_back({{"name", fmt::format("{}, at {}", name, when(**it))}, {"what", describe(report, **it)}});
  }
  return {{"links", list_of(examination.reruns->chain, link_json)}, {"ends", ends}};
}

Json point_json(const compare::Chart::Point& point) {
  const auto& drift = point.drift;
  return {{"step", drift.step},
          {"loss_a", or_null(point.loss_a)},
          {"loss_b", or_null(point.loss_b)},
          {"loss", or_null(drift.loss)},
          {"gradients", or_null(drift.gradients)},
          {"weights", drift.weights_equal ? Json(0) : or_null(drift.weights)}};
}

Json chart_json(const Report& report, const compare::Chart& chart) {
  const auto pair =
      report.streams.empty() ? StreamPair{"", "", report.path_a, report.path_b} : report.streams.at(chart.pair);
  const auto step_of = [](const std::optional<Difference>& it) { return it ? Json(compare::record_of(*it)) : Json(); };
  const auto row_json = [](const compare::Chart::Row& row) { return Json{{"name", row.name}, {"cells", row.cells}}; };
  return {{"side_a", pair.side_a},
          {"side_b", pair.side_b},
          {"stream", pair.a},
          {"onset", step_of(report.first)},
          {"later", step_of(report.later)},
          {"columns", list_of(chart.columns,
                              [](const auto& it) {
                                return Json{{"from", it.from}, {"to", it.to}, {"step", it.step}, {"end", it.end}};
                              })},
          {"channels", list_of(chart.channels, row_json)},
          {"streams", list_of(chart.streams, row_json)},
          {"points", list_of(chart.points, point_json)},
          {"tensors_step", chart.tensors.empty() ? Json() : step_of(chart.tensors.front())},
          {"tensors", list_of(chart.tensors,
                              [&](const Difference& it) {
                                return Json{{"channel", it.channel},
                                            {"name", it.name},
                                            {"description", describe_how(report, it)},
                                            {"relative", or_null(it.relative)}};
                              })},
          {"environment", as_json(chart.environment)}};
}

/// With no `<` in it, nothing from a log can end the script element that holds it.
std::string embeddable(const Json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', true, Json::error_handler_t::replace))
    c == '<' ? text += "\\u003c" : text += c;
  return text;
}

}  // namespace

std::string as_html(const diagnose::Examination& examination) {
  const auto& report = examination.report;
  constexpr std::string_view marker = "/*DATA*/";
  const Json data{{"verdict", repro::name_of(report.verdict)},
                  {"headline", headline(examination)},
                  {"a", report.path_a},
                  {"b", report.path_b},
                  {"causes", as_json(report.causes)},
                  {"chain", chain_json(examination)},
                  {"sections", sections_json(examination)},
                  {"lock_step", examination.lock_step ? as_json(*examination.lock_step) : Json()},
                  {"chart", chart_json(report, examination.chart)}};
  std::string page(html_page);
  return page.replace(page.find(marker), marker.size(), embeddable(data));
}

}  // namespace repro::report
