#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "log/format.hpp"

namespace repro::log {

/// Picks entries: a channel ("rng"), names ("*.running_var"), or both ("buffer:norm.*").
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

}  // namespace repro::log
