#include "log/pattern.hpp"

#include "common/text.hpp"

namespace repro::log {

Pattern::Pattern(std::string text) : text_(std::move(text)) {
  const auto colon = text_.find(':');
  channel_ = find_channel(std::string_view(text_).substr(0, colon));
  names_ = !channel_ ? text_ : colon == std::string::npos ? "*" : text_.substr(colon + 1);
}

bool Pattern::matches(Channel channel, std::string_view name) const {
  return channel_.value_or(channel) == channel && matches_glob(names_, name);
}

}  // namespace repro::log
