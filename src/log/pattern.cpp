#include "log/pattern.hpp"

#include "common/text.hpp"

namespace repro::log {

Pattern::Pattern(std::string text) : text_(std::move(text)) {
  const auto colon = text_.find(':');
  channel_ = find_channel(lowered(trimmed(std::string_view(text_).substr(0, colon))));
  names_ = !channel_ ? text_ : colon == std::string::npos ? "*" : trimmed(std::string_view(text_).substr(colon + 1));
}

bool Pattern::matches(Channel channel, std::string_view name) const {
  // "Loss" may as well be the name of a metric.
  const bool is_its_name = name == text_ && !find_channel(text_);
  return is_its_name || (channel_.value_or(channel) == channel && matches_glob(names_, name));
}

std::vector<std::string> patterns_in(const std::vector<std::string>& texts) {
  std::vector<std::string> patterns;
  for (const auto& part : split(join(texts, ","), ',')) {
    if (!trimmed(part).empty()) patterns.emplace_back(trimmed(part));
  }
  return patterns;
}

}  // namespace repro::log
