#include "compare/match/other_models.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "digest/digest.hpp"
#include "digest/mix.hpp"

namespace repro::compare {
namespace {

struct OtherModel {
  std::string_view name;
  std::uint64_t structure = 0;
  std::uint64_t start = 0;  // 0 where it is not there yet
  bool is_paired = false;
};

/// In the order that they come, with their values at the first full step after `from`.
std::vector<OtherModel> other_models_of(const Timeline& stream, std::int64_t from) {
  std::vector<OtherModel> models;
  std::unordered_set<std::uint64_t> places;
  const auto first = std::min(stream.next_full_step(from + 1), stream.last_record());
  for (const auto& key : stream.last().keys()) {
    if (!key.is(log::mark::other_model) || !key.frozen || key.lead) continue;
    if ((key.is(log::mark::transient) && key.channel == log::Channel::buffer) || !places.insert(key.place).second)
      continue;
    const auto name = log::other_model_of(key);
    auto model = std::ranges::find(models, name, &OtherModel::name);
    if (model == models.end()) model = models.insert(model, {name});
    const auto member = digest::hash_text(key.name.substr(name.size()));
    model->structure += digest::fold(member, digest::hash_text(key.shape));
    if (const auto entry = stream.latest_frozen(key, first)) model->start += digest::fold(member, entry->value);
  }
  return models;
}

}  // namespace

std::vector<Renaming> pair_other_models(const Timeline& a, const Timeline& b, std::int64_t offset) {
  const auto from = std::max<std::int64_t>(offset, 0);
  if (from > a.last_step() || from - offset > b.last_step()) return {};
  auto in_a = other_models_of(a, from);
  auto in_b = other_models_of(b, from - offset);
  std::vector<Renaming> renamings;
  const auto pair_where = [&](auto are_alike) {
    for (auto& ours : in_a) {
      for (auto& theirs : in_b) {
        if (ours.is_paired || theirs.is_paired || !are_alike(ours, theirs)) continue;
        ours.is_paired = theirs.is_paired = true;
        if (ours.name != theirs.name)
          renamings.push_back(
              {.model = std::string(theirs.name), .prefix = fmt::format("{}/", ours.name), .is_other = true});
      }
    }
  };
  using It = const OtherModel&;
  pair_where([](It x, It y) { return x.name == y.name && x.start == y.start; });
  pair_where([](It x, It y) { return x.start != 0 && x.start == y.start; });
  pair_where([](It x, It y) { return x.name == y.name; });
  // What a resumed run has under another name, and with other values, is more likely something else.
  if (offset == 0) pair_where([](It x, It y) { return x.structure == y.structure; });
  for (const auto& model : in_b) {
    if (!model.is_paired && std::ranges::count(in_a, model.name, &OtherModel::name) > 0)
      renamings.push_back(
          {.model = std::string(model.name), .prefix = fmt::format("{}'/", model.name), .is_other = true});
  }
  return renamings;
}

}  // namespace repro::compare
