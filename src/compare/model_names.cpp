#include "compare/model_names.hpp"

namespace repro::compare {
namespace {

constexpr std::string_view first_model = "model0";
constexpr std::string_view mode_suffix = "/mode";

bool is_mode(const log::Key& key) {
  return key.channel == log::Channel::setting && (key.name == "mode" || key.name.ends_with(mode_suffix));
}

/// `parameter3`, or its optimizer's state.
bool is_loose(std::string_view name) {
  constexpr std::string_view stem = "parameter";
  const auto head = name.substr(0, name.find('.'));
  return head.size() > stem.size() && head.starts_with(stem) &&
         head.find_first_not_of("0123456789", stem.size()) == std::string_view::npos;
}

}  // namespace

bool is_first_value(const log::Key& key) { return key.lead && key.name.starts_with(log::first_value_lead); }

ModelNames::ModelNames(const log::Segment& segment) {
  for (const auto& key : segment.keys()) {
    if (is_mode(key) && key.name != "mode") with_mode_.insert(key.name.substr(0, key.name.size() - mode_suffix.size()));
  }
  for (const auto& key : segment.keys()) {
    if (key.channel != log::Channel::gradient) continue;
    if (const auto place = place_of(key)) trained_.emplace(place->model);
  }
}

std::optional<ModelNames::Place> ModelNames::place_of(const log::Key& key) const {
  if (!log::is_bulky(key.channel) && !is_mode(key) && !is_first_value(key)) return std::nullopt;
  return place_of(key.name.substr(is_first_value(key) ? log::first_value_lead.size() : 0));
}

std::optional<ModelNames::Place> ModelNames::place_of(std::string_view tensor) const {
  if (tensor == log::further_entries || is_loose(tensor)) return std::nullopt;
  const auto slash = tensor.find('/');
  const auto head = tensor.substr(0, slash);
  // The key of a ModuleDict may hold a slash too, as in `heads.a/b.weight`.
  if (slash != std::string_view::npos && (with_mode_.contains(head) || head.find('.') == std::string_view::npos))
    return Place{head, tensor.substr(slash + 1)};
  return Place{first_model, tensor};
}

}  // namespace repro::compare
