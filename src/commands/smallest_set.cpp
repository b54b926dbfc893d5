#include "commands/smallest_set.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace repro::commands {
namespace {

// A test tells most where it passes about half of the time.
constexpr double even_odds = 0.45;

Members without(Members all, const Members& some) {
  std::erase_if(all, [&](std::size_t it) { return std::ranges::count(some, it) > 0; });
  return all;
}

/// The first ones, which are all harmless with even odds; or where one of them is known to be needed, half the doubt.
Members next_to_drop(const Members& open, const std::vector<double>& chances, bool has_a_needed_one) {
  double total = 0;
  for (const auto it : open) total += chances[it];
  Members first;
  double all_harmless = 1;
  double sum = 0;
  for (const auto it : open) {
    all_harmless *= 1 - chances[it];
    sum += chances[it];
    if (!first.empty() && (has_a_needed_one ? sum > total / 2 : all_harmless < even_odds)) break;
    first.push_back(it);
  }
  return first;
}

}  // namespace

SmallestSet smallest_set(const std::vector<double>& chances,
                         const std::function<std::optional<bool>(const Members&)>& works) {
  Members kept(chances.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::stable_sort(kept, {}, [&](std::size_t it) { return chances[it]; });
  std::set<Members> failed{{}};
  const auto can_drop = [&](const Members& some) {
    const auto rest = without(kept, some);
    const auto answer = failed.contains(rest) ? false : works(rest);
    if (answer == true) kept = rest;
    if (answer == false) failed.insert(rest);
    return answer;
  };

  Members needed;
  Members doubted;  // the others do not work without them
  while (needed.size() < kept.size()) {
    if (doubted.size() == 1) {
      needed.push_back(doubted.front());
      doubted.clear();
      continue;
    }
    const auto some = next_to_drop(doubted.empty() ? without(kept, needed) : doubted, chances, !doubted.empty());
    const auto dropped = can_drop(some);
    if (!dropped) return {needed, without(kept, needed)};
    doubted = *dropped ? without(doubted, some) : some;
  }
  // Harmless things may need each other, as a counter does its offset.
  auto unlikely = kept;
  std::erase_if(unlikely, [&](std::size_t it) { return chances[it] >= even_odds; });
  if (unlikely.size() > 1) can_drop(unlikely);
  return {kept, {}};
}

}  // namespace repro::commands
