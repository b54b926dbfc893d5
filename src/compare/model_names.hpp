#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "log/segment.hpp"

namespace repro::compare {

/// Tells from its name which model of a stream an entry belongs to. The one without a prefix is `model0`.
class ModelNames {
 public:
  struct Place {
    std::string_view model;
    std::string_view name;  // without the prefix; a lead for a first value has that of its weight
  };

  explicit ModelNames(const log::Segment& segment);

  /// The models that have a gradient in some step.
  [[nodiscard]] const std::set<std::string>& trained() const { return trained_; }
  /// Nothing for what is no model's own, such as a batch or a parameter outside any module.
  [[nodiscard]] std::optional<Place> place_of(const log::Key& key) const;
  [[nodiscard]] std::optional<Place> place_of(std::string_view tensor) const;

 private:
  std::set<std::string_view> with_mode_;
  std::set<std::string> trained_;
};

bool is_first_value(const log::Key& key);

}  // namespace repro::compare
