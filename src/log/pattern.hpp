#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "log/format.hpp"

namespace repro::log {

/// Picks entries: a channel ("rng"), names ("*.running_var"), or both ("buffer:norm.*"). A channel may be in any case.
class Pattern {
 public:
  explicit Pattern(std::string text);

  [[nodiscard]] bool matches(Channel channel, std::string_view name) const;
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::optional<Channel> channel_;
  std::string names_;
};

/// The patterns in texts as people type them: separated by commas, perhaps with spaces.
std::vector<std::string> patterns_in(const std::vector<std::string>& texts);

}  // namespace repro::log
