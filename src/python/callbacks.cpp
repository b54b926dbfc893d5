#include "python/callbacks.hpp"

#include <memory>
#include <optional>

namespace repro::python {
namespace {

namespace nb = nanobind;

/// Python drops what a finalizer raises. A Ctrl-C that came during a long collection would be raised in the first line
/// of ours, and so be lost to the program, and the finalizer's work to us.
void call_undisturbed(nb::handle function, nb::handle arguments) {
  std::optional<nb::python_error> interruption;
  if (Py_MakePendingCalls() < 0) interruption.emplace();
  try {
    function(*arguments);
  } catch (nb::python_error& error) {
    interruption.emplace(std::move(error));
  }
  if (interruption) raise_later(std::move(*interruption));
}

/// For `gc.callbacks`. The many small collections run no Python code of ours.
void on_collection(nb::handle function, nb::handle phase, nb::handle facts) {
  constexpr int oldest_generation = 2;
  if (nb::cast<int>(facts["generation"]) == oldest_generation && phase.equal(nb::str("start")))
    call_undisturbed(function, nb::tuple());
}

}  // namespace

void raise_later(nb::python_error error) {
  const auto raise_again = [](void* kept) {
    const std::unique_ptr<nb::python_error> owned(static_cast<nb::python_error*>(kept));
    owned->restore();
    return -1;
  };
  Py_AddPendingCall(raise_again, new nb::python_error(std::move(error)));
}

void bind_callbacks(nb::module_& module) {
  module.def("call_undisturbed",
             [](nb::handle function, const nb::args& arguments) { call_undisturbed(function, arguments); });
  module.def("on_collection", on_collection);
}

}  // namespace repro::python
