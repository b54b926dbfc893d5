#include "compare/match/omissions.hpp"

#include "compare/match/bearing.hpp"

namespace repro::compare {
namespace {

constexpr std::size_t most_listed_omissions = 1000;

}  // namespace

std::string full_name(const log::Entry& entry) {
  const auto channel = log::name_of(entry.key->channel);
  return entry.key->name == channel ? std::string(channel) : std::string(channel) + " " + std::string(entry.key->name);
}

void note_name(std::set<std::string>& names, std::string name) {
  if (names.size() < most_listed_omissions) names.insert(std::move(name));
}

void Omissions::note_idle(const log::Entry& entry) {
  note_name(idle_conditions, is_saved(*entry.key) ? std::string(entry.key->name) : full_name(entry));
}

void Omissions::note_unhashed(const log::Entry& entry) {
  if (unhashed.size() < most_listed_omissions) unhashed.emplace(full_name(entry), entry.key->text);
}

}  // namespace repro::compare
