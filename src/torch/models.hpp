#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "torch/outline.hpp"

namespace repro::libtorch {

/// A weight or buffer under its name in the log.
struct Held {
  std::string name;
  at::Tensor tensor;  // owned, so that the final state can be hashed after the program has dropped its model
  bool is_buffer = false;
  std::optional<std::pair<std::uint32_t, const void*>> hashed_at{};   // a frozen weight's version and storage
  std::vector<std::pair<std::string, WeakTensor>> optimizer_state{};  // as of its last update
};

struct Model {
  std::shared_ptr<Outline> outline;  // none for a tensor that is in no module
  std::string prefix;
  bool resident = false;  // optimized or watched, and so recorded at every step
  bool ran = false;       // in the step under way; any other model is recorded only then
  unsigned revision = 0;
  std::vector<Held> tensors{};
};

enum class Moment : std::uint8_t { first, step, last };

/// The models of one stream, and the names of their tensors.
class Models {
 public:
  /// With no name, the first model gets no prefix and later ones are numbered. Tensors keep their first name.
  Model& adopt(std::shared_ptr<Outline> outline, std::string_view name = {});
  Model& adopt(const at::Tensor& weight, std::string_view name = {});

  [[nodiscard]] Model* owner(const at::Tensor& tensor) const;
  /// Null where the tensor is not a recorded one.
  [[nodiscard]] Held* find(const at::Tensor& tensor) const;
  std::list<Model>& all() { return models_; }

  /// Follows modules that have gained or replaced tensors.
  void refresh();
  /// Records the final state of each model that only we keep alive, and frees its memory.
  void retire_dropped(record::Step* step);
  void retire(Model& model, record::Step* step);

  /// Whether the program has weights that no known module holds, and so perhaps others beside them that are not seen.
  bool has_partial_model = false;

 private:
  struct Place {
    Model* model;
    std::size_t index;
  };

  std::string unique(std::string name);
  void hold(Model& model, Held held);
  void fill(Model& model);

  std::list<Model> models_;
  std::unordered_map<const c10::TensorImpl*, Place> places_;
  std::set<std::string> names_;
  int modules_ = 0;
  int loose_ = 0;
};

/// Records the weights, and then the buffers, of these models.
void record_state(record::Step& step, const std::vector<Model*>& models, Moment moment, const record::Options& options);

}  // namespace repro::libtorch
