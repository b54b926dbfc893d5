#include "compare/source/renamed.hpp"

#include <fmt/format.h>

#include <map>

#include "log/model_names.hpp"

namespace repro::compare {
namespace {

class RenamedView : public log::Segment {
 public:
  RenamedView(log::SegmentPtr source, const std::vector<Renaming>& renamings) : source_(std::move(source)) {
    copy_facts(*source_);
    std::multimap<std::string_view, const Renaming*> by_model;
    for (const auto& renaming : renamings) by_model.emplace(renaming.model, &renaming);
    const log::ModelNames names(*source_);
    for (const auto& stored : source_->keys()) {
      log::Key key = stored;
      std::string name;
      const bool is_other = key.is(log::mark::other_model);
      const auto other = log::other_model_of(key);
      const auto place =
          is_other ? log::ModelNames::Place{"", other, key.name.substr(std::min(other.size() + 1, key.name.size()))}
                   : names.place_of(key);
      const Renaming* best = nullptr;
      for (auto [next, end] = by_model.equal_range(place ? place->model : ""); place && next != end; ++next) {
        const auto& it = *next->second;
        if (it.is_other != is_other) continue;
        if (it.is_of_parts && log::is_mode(key.channel, key.name)) key.lead = true;
        if (place->name.starts_with(it.path) && (!best || it.path.size() > best->path.size())) best = &it;
      }
      if (place && best && key.lead == stored.lead)
        key.name = name = fmt::format("{}{}{}", place->lead, best->prefix, place->name.substr(best->path.size()));
      own_keys_[&stored] = &add_key(key);
    }
  }

  [[nodiscard]] log::Record record(std::int64_t step) const override {
    auto record = source_->record(step);
    bool is_renamed = false;
    for (auto& entry : record.entries) {
      const auto* own = own_keys_.at(entry.key);
      is_renamed = is_renamed || (own->place != entry.key->place && !own->is(log::mark::other_model));
      entry.key = own;
    }
    // A sketch's signs follow from the name, so under another name it would compare with nothing.
    std::erase_if(record.sketches, [&](const log::SketchRow& row) {
      return is_renamed && log::is_bulky(static_cast<log::Channel>(row.channel));
    });
    sum_up_entries(record);
    return record;
  }

 private:
  log::SegmentPtr source_;
  std::unordered_map<const log::StoredKey*, const log::StoredKey*> own_keys_;
};

}  // namespace

log::SegmentPtr renamed(log::SegmentPtr source, const std::vector<Renaming>& renamings) {
  return renamings.empty() ? source : std::make_shared<RenamedView>(std::move(source), renamings);
}

}  // namespace repro::compare
