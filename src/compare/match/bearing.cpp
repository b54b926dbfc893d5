#include "compare/match/bearing.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "log/redaction.hpp"

namespace repro::compare {
namespace {

/// Of torch's generators on the CPU and on a GPU, and of NumPy's.
bool is_generator_state(const log::Key& key) {
  if (key.dtype == "uint32") return key.shape == "624";
  if (key.dtype != "uint8") return false;
  const auto name = lowered(key.name);
  const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
  return key.shape == "5056" ||
         (key.shape == "16" && std::ranges::any_of(std::array{"rng", "random", "cuda", "generator"}, says));
}

}  // namespace

bool is_saved(const log::Key& key) {
  return key.channel == log::Channel::output && key.is(log::mark::apart) && key.name.starts_with("saved");
}

Bearing bearing_of(const log::Key& key) {
  using log::Channel;
  if (is_saved(key)) return key.is(log::mark::plain) || is_generator_state(key) ? Bearing::none : Bearing::result;
  if (key.is(log::mark::plain) || (key.channel == Channel::batch && key.kind == log::Kind::text))
    return Bearing::argument;
  if (key.channel == Channel::setting && log::is_chosen_setting(key) && !key.name.starts_with("scheduler"))
    return Bearing::argument;
  // Any other generator is one that the program has asked to have compared.
  if ((key.channel == Channel::rng && key.name.starts_with("torch.")) || key.channel == Channel::setting)
    return Bearing::condition;
  return key.is(log::mark::transient) ? Bearing::transient : Bearing::result;
}

// A log of format 1 has no marks, so the other's decide.
Bearing bearing_of(const log::Key* a, const log::Key* b) {
  const auto bearing = std::max(bearing_of(a ? *a : *b), bearing_of(b ? *b : *a));
  return bearing == Bearing::transient && !(a && b && a->shape == b->shape) ? Bearing::none : bearing;
}

}  // namespace repro::compare
