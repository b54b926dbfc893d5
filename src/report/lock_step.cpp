#include "report/lock_step.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "report/phrases.hpp"

namespace repro::report {
namespace {

using diagnose::Place;

std::string module_name(const std::string& module) {
  return module.empty() ? "the model" : fmt::format("`{}`", module);
}

std::string tensor_name(const Place& it) {
  if (it.kind == Place::Kind::taken) return "what is taken out of torch at " + it.name;
  if (it.phase == Place::Phase::results) return fmt::format("`{}`", it.name);
  if (it.kind == Place::Kind::loss || it.kind == Place::Kind::samples) return "the " + it.name;
  if (it.kind == Place::Kind::draw)
    return it.module.empty() ? "the " + it.name : "an input of a draw in " + module_name(it.module);
  const auto module = module_name(it.module);
  const auto name = it.name == "input.0" ? "input" : it.name;
  if (it.phase == Place::Phase::backward) return fmt::format("the gradient of the {} of {}", name, module);
  if (it.phase == Place::Phase::gradients) return "the gradients of the weights of " + module;
  return fmt::format("the {} of {}", name, module);
}

std::string against_level(const Place& it) {
  if (it.kind == Place::Kind::samples) return "B has fewer";
  if (it.is_exact) return it.phase == Place::Phase::results ? it.hint : "other whole numbers";
  if (it.is_lean)
    return fmt::format("{:.1e} away (relative) in one direction, where rounding explains {:.1e} at most", it.distance,
                       it.level * diagnose::most_levels);
  return fmt::format("{:.1e} away (relative), where rounding explains {:.1e}", it.distance, it.level);
}

}  // namespace

std::string headline(const diagnose::Examination& examination) {
  const auto& report = examination.report;
  if (!examination.lock_step) return headline(report);
  if (const auto& fault = examination.lock_step->fault) {
    if (fault->step == 0 && fault->phase == Place::Phase::start)
      return " before any training, in " + module_name(fault->blamed);
    if (fault->is_batch) return fmt::format(" at step {}, in what the model is given", fault->step);
    if (fault->kind == Place::Kind::saved) return fmt::format(" after step {}, in what is saved", fault->step);
    if (fault->kind == Place::Kind::file) return " in the files that they leave";
    if (fault->kind == Place::Kind::taken) return fmt::format(" at step {}, in a value that leaves torch", fault->step);
    if (fault->kind == Place::Kind::loss || fault->kind == Place::Kind::draw)
      return fmt::format(" at step {}, in {}", fault->step, tensor_name(*fault));
    return fmt::format(" at step {}, in the {} of {}", fault->step,
                       fault->pass() == "update" ? "update" : fmt::format("{} pass", fault->pass()),
                       module_name(fault->blamed));
  }
  const auto extent = report.steps_compared > 0 ? counted(report.steps_compared, "step") : "the model's calls";
  if (report.verdict == Verdict::close)
    return fmt::format(": over {}, the runs differ by no more than rounding explains", extent);
  return report.steps_compared > 0 ? fmt::format(": close over {}, but the runs are not shown to be equivalent", extent)
                                   : ": the runs could not be judged";
}

Section lock_step_section(const diagnose::LockStep& lock_step) {
  const auto& places = lock_step.places;
  if (const auto& fault = lock_step.fault) return {{"first difference", {tensor_name(*fault), against_level(*fault)}}};
  if (places.empty()) return {};
  const auto& worst = *std::ranges::max_element(places, {}, &Place::ratio);
  Section section{{"furthest",
                   {worst.distance == 0 ? "none: all that was compared agrees bit for bit"
                                        : fmt::format("{}, at step {}", tensor_name(worst), worst.step)}}};
  if (worst.distance > 0)
    section.back().lines.push_back(
        fmt::format("{}; a fault begins at {:g} times that", against_level(worst), diagnose::most_levels));
  section.push_back({"compared",
                     {fmt::format("{} values: the modules' inputs and outputs, gradients, losses, updates and "
                                  "results, as far as the runs have them",
                                  grouped(std::ssize(places)))}});
  return section;
}

Json as_json(const diagnose::LockStep& lock_step) {
  const auto place_json = [](const Place& it) {
    return Json{{"step", it.step},      {"pass", it.pass()},       {"module", it.module}, {"name", it.name},
                {"made_by", it.blamed}, {"distance", it.distance}, {"level", it.level},   {"is_fault", it.is_fault()}};
  };
  return {{"most_levels", diagnose::most_levels}, {"places", list_of(lock_step.places, place_json)}};
}

}  // namespace repro::report
