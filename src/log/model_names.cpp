#include "log/model_names.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "log/segment.hpp"

namespace repro::log {
namespace {

constexpr std::string_view first_model = "model0";

bool has_stem(std::string_view name, std::string_view stem) {
  return name.size() > stem.size() && name.starts_with(stem) && std::ranges::all_of(name.substr(stem.size()), is_digit);
}

}  // namespace

std::string numbered_model(int number) { return fmt::format("model{}", number); }

std::string numbered_tensor(int number) { return fmt::format("parameter{}", number); }

bool is_numbered_tensor(std::string_view model) { return has_stem(model, "parameter"); }

bool is_numbered(std::string_view model) { return has_stem(model, "model") || is_numbered_tensor(model); }

std::string prefix_of(std::string_view model) {
  return model == first_model ? "" : fmt::format("{}{}", model, is_numbered_tensor(model) ? "" : "/");
}

bool is_mode(Channel channel, std::string_view name) {
  return channel == Channel::setting && name.substr(name.rfind('/') + 1) == mode_name;
}

std::string device_generator(std::string_view kind, std::size_t number) {
  return number == 0 ? fmt::format("torch.{}", kind) : fmt::format("torch.{}.{}", kind, number);
}

void ModelNames::add(const Segment& segment) {
  for (const auto& key : segment.keys()) {
    if (is_mode(key.channel, key.name)) with_mode_.insert(key.name.substr(0, key.name.rfind('/')));
  }
  for (const auto& key : segment.keys()) {
    const auto place = place_of(key);
    if (place) all_.insert(place->model);
    if (place && key.channel == Channel::gradient) trained_.insert(place->model);
  }
}

std::optional<ModelNames::Place> ModelNames::place_of(const Key& key) const {
  if (key.is(mark::other_model)) return std::nullopt;
  std::string_view lead;
  for (const auto start :
       {first_value_lead, borrowed_lead, dropped_lead, moved_lead, called_lead, tied_lead, fits_lead}) {
    if (key.lead && key.channel == Channel::setting && key.name.starts_with(start)) lead = start;
  }
  const auto name = key.name.substr(lead.size());
  if ((lead.empty() && !is_bulky(key.channel) && !is_mode(key.channel, name)) || name == further_entries)
    return std::nullopt;
  if (const auto head = name.substr(0, name.find('.')); is_numbered_tensor(head))
    return Place{lead, head, name.substr(head.size())};
  // The key of a ModuleDict may hold a slash too, as in `heads.a/b.weight`.
  const auto head = name.substr(0, name.find('/'));
  if (head != name && (with_mode_.contains(head) || head.find('.') == std::string_view::npos))
    return Place{lead, head, name.substr(head.size() + 1)};
  return Place{lead, first_model, name};
}

}  // namespace repro::log
