#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "repro/compare.hpp"

namespace repro::report {

using Json = nlohmann::ordered_json;

inline constexpr int json_schema = 1;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <typename Enum, std::size_t Size>
const char* word_for(Enum value, const std::array<const char*, Size>& words) {
  return words.at(static_cast<std::size_t>(value));
}

template <typename Item, typename Convert>
Json list_of(const std::vector<Item>& items, Convert convert) {
  auto list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json as_json(const Observation& seen);
Json as_json(const std::vector<Cause>& causes);
Json as_json(const std::vector<EnvironmentDifference>& environment);
Json as_json(const std::vector<Remark>& remarks);

/// ASCII only, and valid whatever bytes a name holds.
std::string dump(const Json& json);

}  // namespace repro::report
