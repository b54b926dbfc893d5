#include "compare/diff/extra_draws.hpp"

#include <map>
#include <set>

#include "common/text.hpp"
#include "compare/source/traced_operators.hpp"

namespace repro::compare {
namespace {

using DrawList = std::vector<const Traced*>;

DrawList draws_in(const TracedStep& step) {
  DrawList found;
  std::ranges::copy_if(step.operators, std::back_inserter(found), [](const Traced* it) { return it->generator != 0; });
  return found;
}

/// Drops what each run draws before the state that the checkpoint holds. With no such state, that is everything.
void start_at_restore(DrawList& whole, DrawList& resumed, const DrawList& set_up) {
  std::set<std::uint64_t> states;
  for (const auto* draw : whole) states.insert(draw->generator);
  const auto is_shared = [&](const Traced* draw) { return states.contains(draw->generator); };
  auto start = std::ssize(set_up);
  for (auto i = std::ssize(set_up) - 1; i >= 0; --i) {
    if (is_shared(set_up[i])) start = i;
  }
  resumed.insert(resumed.begin(), set_up.begin() + start, set_up.end());
  const auto first = std::ranges::find_if(resumed, is_shared);
  whole.erase(whole.begin(),
              first == resumed.end() ? whole.end() : std::ranges::find(whole, (*first)->generator, &Traced::generator));
  resumed.erase(resumed.begin(), first);
}

std::string_view shape_of(const Traced& draw) { return draw.outputs.empty() ? "" : draw.outputs.front().key->shape; }

template <typename KeyOf>
void cancel_alike(DrawList& a, DrawList& b, KeyOf key_of) {
  std::multimap<decltype(key_of(*a.front())), const Traced**> waiting;
  for (auto& draw : b) waiting.emplace(key_of(*draw), &draw);
  for (auto& draw : a) {
    const auto twin = waiting.find(key_of(*draw));
    if (twin == waiting.end()) continue;
    draw = *twin->second = nullptr;
    waiting.erase(twin);
  }
  std::erase(a, nullptr);
  std::erase(b, nullptr);
}

}  // namespace

std::vector<Origin::Draws> extra_draws(const Sides& sides, std::int64_t step, IgnoreList& ignore) {
  const TracedStep in_a(sides.a, step, ignore);
  const TracedStep in_b(sides.b, step - sides.offset, ignore);
  std::array lists{draws_in(in_a), draws_in(in_b)};
  std::optional<TracedStep> set_up;
  if (sides.offset != 0 && step == sides.start() + 1) {
    const bool b_resumes = sides.offset > 0;
    if (!(b_resumes ? sides.b : sides.a).is_traced(0)) return {};
    set_up.emplace(b_resumes ? sides.b : sides.a, 0, ignore);
    start_at_restore(lists.at(b_resumes ? 0 : 1), lists.at(b_resumes ? 1 : 0), draws_in(*set_up));
  }
  // From the surest sign of one call to the weakest: the two runs may have other source files.
  auto& [a, b] = lists;
  cancel_alike(a, b, [](const Traced& it) { return std::tuple(it.name, shape_of(it), it.source, it.callers); });
  cancel_alike(a, b, [](const Traced& it) { return std::tuple(it.name, shape_of(it), it.source); });
  cancel_alike(a, b, [](const Traced& it) { return std::tuple(it.name, shape_of(it)); });

  std::vector<Origin::Draws> all;
  for (const bool is_a : {false, true}) {
    std::map<std::array<std::string_view, 3>, std::size_t> places;
    for (const auto* draw : is_a ? a : b) {
      const auto [place, is_new] = places.try_emplace({draw->name, draw->source, draw->callers}, all.size());
      if (is_new)
        all.push_back({is_a, std::string(draw->name), std::string(draw->module), std::string(draw->source),
                       split(draw->callers, '\n')});
      ++all[place->second].calls;
      all[place->second].values += element_count(shape_of(*draw));
    }
  }
  return all;
}

}  // namespace repro::compare
