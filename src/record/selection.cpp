#include "record/selection.hpp"

#include <algorithm>

#include "digest/digest.hpp"
#include "digest/mix.hpp"

namespace repro::record {

Selection::Selection(const Options& options)
    : include_(options.include.begin(), options.include.end()),
      exclude_(options.exclude.begin(), options.exclude.end()) {}

bool Selection::takes(log::Channel channel, std::string_view name) {
  if (include_.empty() && exclude_.empty()) return true;
  const auto [decision, is_new] =
      decided_.try_emplace(digest::fold(digest::hash_text(name), static_cast<std::uint64_t>(channel)));
  if (!is_new) return decision->second;
  const auto matches = [&](const log::Pattern& pattern) { return pattern.matches(channel, name); };
  const bool included = include_.empty() || !log::is_bulky(channel) || std::ranges::any_of(include_, matches);
  return decision->second = included && std::ranges::none_of(exclude_, matches);
}

}  // namespace repro::record
