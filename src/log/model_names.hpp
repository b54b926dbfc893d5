// What models and their entries are called in a log, and how such a name is taken apart again.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "log/format.hpp"

namespace repro::log {

class Segment;

/// For a model that the program has not named: "model0", "model1" and so on, in the order that they come.
std::string numbered_model(int number);
/// Likewise for a tensor that is in no module, which counts as a model of its own: "parameter0".
std::string numbered_tensor(int number);
/// Whether it is one of those, which say nothing about the model.
bool is_numbered(std::string_view model);
bool is_numbered_tensor(std::string_view model);

/// What the names of a model's entries begin with: "teacher/", or nothing for the first.
std::string prefix_of(std::string_view model);

/// For a key that is marked as another model's: "ema", of "ema/fc.weight".
inline std::string_view other_model_of(const Key& key) { return key.name.substr(0, key.name.find('/')); }

/// A model's setting that says which of its parts are training.
inline constexpr std::string_view mode_name = "mode";
bool is_mode(Channel channel, std::string_view name);

/// The generator of the nth device in use: "torch.cuda", "torch.cuda.1". Not by index, so that other cards pair.
std::string device_generator(std::string_view kind, std::size_t number);

/// Tells from its name which model of a stream an entry belongs to.
class ModelNames {
 public:
  struct Place {
    std::string_view lead;  // what the name begins with, where it is a lead about a tensor
    std::string_view model;
    std::string_view name;  // what follows the model's prefix
  };

  explicit ModelNames(const Segment& segment) { add(segment); }
  /// For a later segment of the same stream.
  void add(const Segment& segment);

  [[nodiscard]] const std::set<std::string_view>& all() const { return all_; }
  /// The models that have a gradient in some step.
  [[nodiscard]] const std::set<std::string_view>& trained() const { return trained_; }
  /// Nothing for what is no model's own, such as a batch.
  [[nodiscard]] std::optional<Place> place_of(const Key& key) const;

 private:
  std::set<std::string_view> with_mode_;
  std::set<std::string_view> all_;
  std::set<std::string_view> trained_;
};

}  // namespace repro::log
