#include "compare/match/renamed_modules.hpp"

#include <algorithm>
#include <map>

#include "digest/digest.hpp"
#include "digest/mix.hpp"

namespace repro::compare {
namespace {

using digest::fold;
using digest::hash_text;

std::vector<log::Entry> starting_state(const Timeline& stream) {
  auto entries = stream.last_step() < 1 ? std::vector<log::Entry>() : stream.record(0).entries;
  std::erase_if(entries, [](const log::Entry& it) {
    return !it.key->is_own(log::Channel::weight) && !it.key->is_own(log::Channel::buffer);
  });
  return entries;
}

std::set<std::string_view> names_of(const std::vector<log::Entry>& entries) {
  std::set<std::string_view> names;
  for (const auto& entry : entries) names.insert(entry.key->name);
  return names;
}

std::uint64_t type_of(const log::Entry& it) {
  return fold(fold(hash_text(it.key->dtype), hash_text(it.key->shape)), static_cast<std::uint64_t>(it.key->channel));
}

}  // namespace

std::vector<Renaming> pair_renamed_modules(const Timeline& a, const Timeline& b) {
  auto in_a = starting_state(a);
  auto in_b = starting_state(b);
  if (in_a.size() != in_b.size() || names_of(in_a) == names_of(in_b)) return {};
  std::vector<Renaming> renamings;
  // Among those that are alike, such as biases that start at zero, the order decides.
  const auto pair_by = [&](auto likeness) {
    std::multimap<std::uint64_t, const log::StoredKey*> waiting;
    for (const auto& entry : in_a) waiting.emplace(fold(type_of(entry), likeness(entry)), entry.key);
    std::set<const log::StoredKey*> taken;
    std::erase_if(in_b, [&](const log::Entry& entry) {
      const auto key = fold(type_of(entry), likeness(entry));
      const auto found = waiting.lower_bound(key);
      const auto place = b.place_of(*entry.key);
      if (!place || found == waiting.end() || found->first != key) return false;
      renamings.push_back({std::string(place->model), std::string(place->name), std::string(found->second->name)});
      taken.insert(found->second);
      waiting.erase(found);
      return true;
    });
    std::erase_if(in_a, [&](const log::Entry& entry) { return taken.contains(entry.key); });
  };
  pair_by([](const log::Entry& it) { return it.value; });
  pair_by([](const log::Entry& it) { return hash_text(it.key->name); });
  pair_by([](const log::Entry& /*any*/) { return std::uint64_t{0}; });
  return in_b.empty() ? renamings : std::vector<Renaming>();
}

}  // namespace repro::compare
