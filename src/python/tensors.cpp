#include "python/tensors.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "repro/error.hpp"

namespace repro::python {
namespace {

/// Made once torch is imported, and never destroyed.
struct Torch {
  Torch() {
    for (const char* name : {"float32", "bfloat16", "float16", "float64", "int64", "int32", "bool", "uint8"}) {
      if (const auto dtype = digest::find_dtype(name)) dtypes.emplace_back(module.attr(name), *dtype);
    }
  }

  static nb::str interned(const char* name) { return nb::steal<nb::str>(PyUnicode_InternFromString(name)); }

  nb::module_ module = nb::module_::import_("torch");
  nb::object tensor = module.attr("Tensor");
  nb::object parameter = module.attr("nn").attr("Parameter");
  nb::object strided = module.attr("strided");
  std::vector<std::pair<nb::object, digest::DType>> dtypes;
  nb::str dtype = interned("dtype"), is_cpu = interned("is_cpu"), layout = interned("layout"),
          is_nested = interned("is_nested"), is_neg = interned("is_neg"), is_contiguous = interned("is_contiguous"),
          storage_offset = interned("storage_offset"), data_ptr = interned("data_ptr"), shape = interned("shape");
};

}  // namespace

const void* address_of(nb::handle number) {
  return reinterpret_cast<const void*>(nb::cast<std::uintptr_t>(number));  // NOLINT(performance-no-int-to-ptr)
}

record::Tensor tensor_of(const nb::tuple& parts) {
  const auto name = nb::cast<std::string_view>(parts[0]);
  const auto feed = [pieces = nb::object(parts[5])](digest::Hasher& hasher) {
    try {
      for (const nb::handle piece : pieces)
        hasher.add(address_of(piece[0]), nb::cast<Sizes>(piece[1]), nb::cast<Sizes>(piece[2]));
    } catch (nb::python_error& error) {
      // What a signal raises must reach the program, and the core takes any std::exception for an unreadable tensor.
      if (nb::module_::import_("repro_audit._process").attr("is_interruption")(error.value()).is(Py_True))
        throw std::make_shared<nb::python_error>(std::move(error));
      throw Error(nb::str(error.value()).c_str());
    }
  };
  return {digest::find_dtype(name).value_or(digest::DType{name, nb::cast<std::size_t>(parts[1])}),
          nb::cast<Sizes>(parts[2]), nb::cast<std::string>(parts[3]), nb::cast<std::uint64_t>(parts[4]), feed};
}

record::DevicePlace place_of(const nb::tuple& parts) {
  // A stream that has stopped may hold on to it until after the interpreter is gone.
  const auto release = [](void* owner) {
    if (Py_IsInitialized() != 0) Py_DecRef(static_cast<PyObject*>(owner));
  };
  return {nb::cast<int>(parts[0]),
          address_of(parts[1]),
          nb::cast<Sizes>(parts[2]),
          const_cast<void*>(address_of(parts[3])),
          {nb::object(parts[4]).release().ptr(), release}};
}

std::optional<record::Tensor> plain_tensor(nb::handle tensor) try {
  static const Torch& torch = *new Torch;
  if (!tensor.type().is(torch.tensor) && !tensor.type().is(torch.parameter)) return std::nullopt;
  const nb::object dtype = tensor.attr(torch.dtype);
  const auto known = std::ranges::find_if(torch.dtypes, [&](const auto& item) { return item.first.is(dtype); });
  if (known == torch.dtypes.end() || !tensor.attr(torch.is_cpu).is(Py_True) ||
      !tensor.attr(torch.layout).is(torch.strided) || !tensor.attr(torch.is_nested).is(Py_False) ||
      !tensor.attr(torch.is_neg)().is(Py_False) || !tensor.attr(torch.is_contiguous)().is(Py_True)) {
    return std::nullopt;
  }
  // A storage that has been freed has no address, which an offset would hide.
  const auto* data = static_cast<const std::byte*>(address_of(tensor.attr(torch.data_ptr)()));
  if (!data || nb::cast<std::int64_t>(tensor.attr(torch.storage_offset)()) != 0) return std::nullopt;
  record::Tensor plain{known->second, nb::cast<Sizes>(tensor.attr(torch.shape)), {}, 0, {}};
  auto size = plain.dtype.size;
  for (const auto length : plain.shape) size *= static_cast<std::size_t>(length);
  plain.feed = [data, size](digest::Hasher& hasher) { hasher.add({data, size}); };
  return plain;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  return std::nullopt;
}

}  // namespace repro::python
