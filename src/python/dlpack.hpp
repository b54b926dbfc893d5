// The little that we use of DLPack's binary interface, version 1. Through it, one call says where a tensor lies.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>

namespace repro::python::dlpack {

inline constexpr std::int32_t on_cpu = 1;
inline constexpr std::int32_t on_cuda = 2;
enum class Kind : std::uint8_t { integer = 0, natural = 1, real = 2, brain = 4, boolean = 6 };

struct View {
  const void* data;
  std::int32_t device_type;
  std::int32_t device;
  std::int32_t dimensions;
  Kind kind;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// Borrows from the tensor. Returns 0, or else sets a Python error.
using Look = int (*)(void* tensor, View* view);

/// Null for a torch that is too old to have it.
inline Look look_of(nanobind::handle tensor_type) {
  struct Table {
    std::uint32_t major;
    std::uint32_t minor;
    std::array<void*, 4> unused;
    Look look;
  };
  const auto capsule = nanobind::getattr(tensor_type, "__dlpack_c_exchange_api__", nanobind::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return table->major == 1 ? table->look : nullptr;
}

}  // namespace repro::python::dlpack
