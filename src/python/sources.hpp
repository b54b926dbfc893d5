// Python's models and optimizers, as the state machine sees them. A handle is the address of a Python object.
#pragma once

#include "python/tensors.hpp"

namespace repro::python {

inline nb::handle object_of(record::Handle tensor) { return static_cast<PyObject*>(const_cast<void*>(tensor)); }

/// Keeps the tensors alive whose handles the event under way has been given. Between events, none is.
class Held {
 public:
  /// Events nest: the adapter adds the models that the machine has asked for.
  class Event {
   public:
    explicit Event(Held& held) : held_(&held) {
      ++held_->depth_;
      ++held_->events_;
    }
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    ~Event() {
      if (--held_->depth_ > 0) return;
      // Releasing one may run code that begins another event. The list's memory is kept for the next.
      auto released = std::exchange(held_->objects_, {});
      released.clear();
      if (held_->objects_.empty()) held_->objects_ = std::move(released);
    }

   private:
    Held* held_;
  };

  record::Handle hold(nb::handle tensor) { return objects_.emplace_back(nb::borrow(tensor)).ptr(); }
  /// How many have begun.
  [[nodiscard]] std::uint64_t events() const { return events_; }

 private:
  std::uint64_t events_ = 0;
  std::vector<nb::object> objects_;
  int depth_ = 0;
};

/// Of what _native.pyi calls a _Model, which it does not keep alive.
std::unique_ptr<record::ModelSource> model_source(nb::handle model, Held& held);
/// Of what _native.pyi calls an _Optimizer.
std::shared_ptr<record::OptimizerSource> optimizer_source(nb::handle optimizer, Held& held);

}  // namespace repro::python
