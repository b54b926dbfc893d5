#include "compare/match/forwards.hpp"

#include "digest/mix.hpp"
#include "log/model_names.hpp"

namespace repro::compare {

using log::Channel;

bool is_of_a_forward(const log::Key& key) {
  return key.channel == Channel::rng || key.channel == Channel::batch || log::is_mode(key.channel, key.name) ||
         (key.channel == Channel::setting && key.name == "autocast");
}

std::vector<std::optional<std::uint64_t>> slots_in_joined_forwards(const log::Record& record) {
  std::vector<std::optional<std::uint64_t>> slots(record.entries.size());
  std::set<std::pair<std::uint64_t, std::uint64_t>> in_step;
  std::set<std::pair<std::uint64_t, std::uint64_t>> in_pass;
  std::map<std::uint64_t, std::uint64_t> counts;
  for (const auto& entry : record.entries) {
    const auto& key = *entry.key;
    if (key.lead || key.is(log::mark::apart)) continue;
    if (!is_of_a_forward(key)) {
      // The optimizer's settings follow the last pass, also where that had no loss.
      if (key.channel == Channel::loss || key.channel == Channel::setting) in_pass.clear();
      continue;
    }
    // Inputs are numbered within each forward, so their names say nothing here.
    const auto place = key.channel == Channel::batch ? 0 : key.place;
    auto& seen = key.channel == Channel::setting ? in_step : in_pass;
    if (seen.emplace(place, key.channel == Channel::rng ? 0 : entry.value).second)
      slots[entry.index] = digest::fold(place, counts[place]++);
  }
  return slots;
}

}  // namespace repro::compare
