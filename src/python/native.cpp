// The core, for Python. It links no LibTorch: Python finds the tensors, and hands over where their values lie.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstdlib>

#include "common/secrets.hpp"
#include "compare/diff.hpp"
#include "digest/mix.hpp"
#include "python/callbacks.hpp"
#include "python/tensors.hpp"
#include "record/stream.hpp"
#include "record/trace.hpp"
#include "repro/compare.hpp"

namespace repro::python {
namespace {

using log::Channel;
using record::Role;
using record::Step;
using record::Stream;
using Strings = std::vector<std::string>;

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void restore_interrupt(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::shared_ptr<nb::python_error>& interrupt) {
    interrupt->restore();
  }
}

void bind_step(nb::module_& module) {
  nb::enum_<Channel> channels(module, "Channel");
  for (std::size_t i = 0; i < log::compared_channels; ++i)
    channels.value(std::string(log::channel_names[i]).c_str(), static_cast<Channel>(i));
  nb::enum_<Role>(module, "Role")
      .value("compared", Role::compared)
      .value("frozen", Role::frozen)
      .value("frozen_final", Role::frozen_final)
      .value("lead", Role::lead)
      .value("count", Role::count);

  using Name = std::string_view;
  nb::class_<Step>(module, "Step")
      .def("tensor", [](Step& step, Channel channel, Name name, const nb::tuple& tensor,
                        Role role) { step.tensor(channel, name, tensor_of(tensor), role); })
      .def("plain_tensor",
           [](Step& step, Channel channel, Name name, nb::handle tensor, Role role) {
             const auto plain = plain_tensor(tensor);
             if (plain) step.tensor(channel, name, *plain, role);
             return plain.has_value();
           })
      .def("device_tensor",
           [](Step& step, Channel channel, Name name, const nb::tuple& tensor, Role role, const nb::tuple& place) {
             auto described = tensor_of(tensor);
             described.place = place_of(place);
             step.tensor(channel, name, described, role);
           })
      .def("real", [](Step& step, Channel channel, Name name, double value) { step.real(channel, name, value); })
      .def("integer",
           [](Step& step, Channel channel, Name name, std::int64_t value) { step.integer(channel, name, value); })
      .def("boolean", [](Step& step, Channel channel, Name name, bool value) { step.boolean(channel, name, value); })
      .def("text", [](Step& step, Channel channel, Name name,
                      const nb::bytes& value) { step.text(channel, name, view_of(value)); })
      .def("seen_text", [](Step& step, Channel channel, Name name,
                           const nb::bytes& value) { step.seen_text(channel, name, view_of(value)); })
      .def("data", [](Step& step, Channel channel, Name name,
                      const nb::bytes& value) { step.bytes(channel, name, std::as_bytes(std::span(view_of(value)))); })
      .def("lead", [](Step& step, Name name,
                      const nb::bytes& value) { step.text(Channel::setting, name, view_of(value), Role::lead); })
      .def("unhashed", &Step::unhashed)
      .def("environment", &Step::environment)
      .def(
          "generator",
          [](Step& step, Name name, Name algorithm, const nb::bytes& state, std::optional<std::uint64_t> position,
             Role role) {
            step.generator(name, {algorithm, std::string(view_of(state)), std::nullopt, position}, role);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("torch_generator", [](Step& step, Name name, nb::handle address, std::size_t size) {
        step.generator(name, record::from_torch_state({static_cast<const char*>(address_of(address)), size}));
      });
}

/// A stream that can outlive the interpreter, since only exit() knows the exit status.
struct SharedStream {
  std::shared_ptr<Stream> stream;
};

void end_at_exit(const SharedStream& shared) {
  const auto end = [](int status, void* stream) { (*static_cast<std::shared_ptr<Stream>*>(stream))->end(status == 0); };
  on_exit(end, new std::shared_ptr<Stream>(shared.stream));
}

void construct(SharedStream* self, std::string role, std::string method, std::filesystem::path path, bool overwrite,
               bool full_detail, std::int64_t every, const Strings& include, const Strings& exclude) {
  const bool takes_operators = role != "driver";
  record::Setup setup{
      std::move(role), std::move(method), record::find_wrapper(),
      std::move(path), overwrite,         {full_detail, every, log::patterns_in(include), log::patterns_in(exclude)},
      takes_operators};
  new (self) SharedStream{std::make_shared<Stream>(std::move(setup))};
}

void bind_stream(nb::module_& module) {
  using Self = const SharedStream&;
  nb::class_<SharedStream>(module, "Stream")
      .def("__init__", construct)
      .def_prop_ro("recording", [](Self self) { return self.stream->recording(); })
      .def_prop_ro("is_open", [](Self self) { return self.stream->is_open(); })
      .def_prop_ro("begun", [](Self self) { return self.stream->begun(); })
      .def_prop_ro("is_at_limit", [](Self self) { return self.stream->is_at_limit(); })
      .def_prop_ro("steps", [](Self self) { return self.stream->steps(); })
      .def_prop_ro("full_detail", [](Self self) { return self.stream->setup().options.full_detail; })
      .def("suggest_role", [](Self self, std::string role) { self.stream->suggest_role(std::move(role)); })
      .def("open", [](Self self) { self.stream->open(); })
      .def("open_or_stop", [](Self self) { self.stream->open_or_stop(); })
      .def(
          "initial", [](Self self) { return &self.stream->initial(); }, nb::rv_policy::reference_internal)
      .def(
          "current", [](Self self) { return &self.stream->current(); }, nb::rv_policy::reference_internal)
      .def("mark", [](Self self) { self.stream->mark(); })
      .def("rewind", [](Self self) { return self.stream->rewind(); })
      .def("begin", [](Self self) { self.stream->begin(); })
      .def("launch", [](Self self) { self.stream->launch(); })
      .def("settle", [](Self self) { self.stream->settle(); })
      .def("begin_update", [](Self self, std::int64_t count) { return self.stream->begin_update(count); })
      .def("commit",
           [](Self self, std::uint32_t optimizer, std::int64_t count) { self.stream->commit({optimizer, count}); })
      .def("forget_weight", [](Self self, std::string_view name) { self.stream->forget_weight(name); })
      .def("keep_for_end", [](Self self, Channel channel, std::string_view name, const nb::tuple& tensor,
                              Role role) { self.stream->keep_for_end(channel, name, tensor_of(tensor), role); })
      .def("end", [](Self self, bool ok) { self.stream->end(ok); })
      .def("end_at_exit", end_at_exit)
      .def("stop", [](Self self, std::string_view cause) { self.stream->stop(cause); })
      .def("discard", [](Self self) { self.stream->discard(); });
}

std::uint64_t structure_of(std::string_view layout, const std::vector<nb::tuple>& parts) {
  auto structure = digest::hash_text(layout);
  for (const auto& part : parts) structure = digest::fold(structure, record::digest_of(tensor_of(part)));
  return structure;
}

std::pair<std::string, std::string> diff_runs(const std::filesystem::path& a,
                                              const std::optional<std::filesystem::path>& b, Strings ignore,
                                              std::optional<std::int64_t> offset, bool common_steps,
                                              std::optional<std::pair<std::string, std::string>> streams,
                                              std::optional<std::string_view> tolerance, std::int64_t horizon,
                                              std::optional<std::pair<std::string, std::string>> models) {
  DiffOptions options{std::move(ignore), offset, common_steps, std::move(streams), std::nullopt, std::move(models)};
  if (tolerance) compare::read_tolerance(*tolerance, options.tolerance.emplace(Tolerance{.horizon = horizon}));
  const nb::gil_scoped_release others_go_on;
  const auto report = b ? diff(a, *b, options) : self_diff(a, options);
  return {to_text(report), to_json(report)};
}

/// Of the fields that an object of a built-in class holds in place, past the header with its count of references.
std::uint64_t hash_fields(nb::handle object) {
  const std::span whole(reinterpret_cast<const std::byte*>(object.ptr()),
                        nb::cast<std::size_t>(object.type().attr("__basicsize__")));
  return digest::hash_bytes(whole.subspan(sizeof(PyObject)));
}

void leave_note(log::Note note, std::string_view text) {
  if (const auto wrapper = record::find_wrapper()) wrapper->folder.leave(note, text);
}

// Never released, since it may be needed until the interpreter shuts down.
std::atomic<PyObject*> locator = nullptr;

/// Torch has let go of the interpreter's lock for the operator. A thread that Python never ran in has no frames.
record::trace::Origin locate() try {
  if (!locator || !PyGILState_GetThisThreadState()) return {};
  const nb::gil_scoped_acquire lock;
  const nb::error_scope pending;
  const auto found = nb::handle(locator)();
  return {nb::cast<std::string>(found[0]), nb::cast<std::string>(found[1])};
} catch (nb::python_error& error) {
  raise_later(std::move(error));
  return {};
} catch (const std::exception&) {
  return {};
}

void bind_trace(nb::module_& module) {
  module.def("start_trace", [](std::string_view version, nb::object function) {
    locator = function.release().ptr();
    record::trace::start(version, locate);
  });
  module.def("stop_trace", [](bool forget) {
    locator = nullptr;
    record::trace::stop();
    if (forget) record::trace::clear();
  });
  module.def("clear_trace", record::trace::clear);
  module.def("pause_trace", record::trace::pause);
  module.def("resume_trace", record::trace::resume);
  module.def("has_operators", record::trace::has_operators);
}

void bind_functions(nb::module_& module) {
  module.attr("version") = REPRO_VERSION;
  module.def("under_wrapper", [] { return record::find_wrapper().has_value(); });
  module.def("leave_hint", [](std::string_view text) { leave_note(log::Note::hint, text); });
  module.def("leave_aside", [](std::string_view text) { leave_note(log::Note::aside, text); });
  module.def("openmp_threads", record::openmp_threads);
  module.def("flushes_denormals", record::flushes_denormals);
  module.def("describe_strides",
             [](const Sizes& shape, const Sizes& strides) { return record::describe_strides(shape, strides); });
  module.def("structure_of", structure_of);
  module.def("hash_fields", hash_fields, nb::arg().none());
  module.def("without_secrets", without_secrets);
  module.def("diff", diff_runs, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
             nb::arg().none(), nb::arg(), nb::arg().none());
}

}  // namespace
}  // namespace repro::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  // Hooks keep sessions alive to the end on purpose, and the program's output must not hear of that.
  nanobind::set_leak_warnings(false);
  const nanobind::exception<repro::Error> error(module, "Error", PyExc_RuntimeError);
  error.attr("__module__") = "repro_audit";
  nanobind::register_exception_translator(repro::python::restore_interrupt);
  repro::python::bind_step(module);
  repro::python::bind_stream(module);
  repro::python::bind_trace(module);
  repro::python::bind_callbacks(module);
  repro::python::bind_functions(module);
}
