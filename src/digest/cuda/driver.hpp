// The few functions of CUDA's driver API that are used. They are declared here, and not taken from cuda.h, so that the
// host code also builds without a toolkit, against the stand-in. The runtime API and its last error are never touched.
#pragma once

#include <cstddef>

namespace repro::digest::cuda {

using Status = int;    // CUresult
using Handle = void*;  // a context, module, function, stream or event

inline constexpr Status success = 0;
inline constexpr Status invalid_value = 1;
inline constexpr Status not_ready = 600;
inline constexpr Status capture_implicit = 906;  // the legacy stream, while a stream that it waits for is capturing
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr int attribute_is_mapped = 13;

/// A CUdeviceptr is a 64-bit integer, and so is passed like a pointer.
static_assert(sizeof(void*) == 8);

struct Driver {
  const void* image;  // the kernels
  Status (*init)(unsigned flags);
  Status (*error_name)(Status status, const char** name);
  Status (*get_device)(int* device, int ordinal);
  Status (*retain_primary_context)(Handle* context, int device);
  Status (*push_context)(Handle context);
  Status (*pop_context)(Handle* context);
  Status (*exchange_capture_mode)(int* mode);
  Status (*load_module)(Handle* module, const void* image);
  Status (*get_function)(Handle* function, Handle module, const char* name);
  Status (*allocate)(void** address, std::size_t size);
  Status (*allocate_pinned)(void** address, std::size_t size, unsigned flags);
  Status (*pointer_attribute)(void* value, int attribute, const void* address);
  Status (*copy_to_device)(void* to, const void* from, std::size_t size, Handle stream);
  Status (*copy_to_host)(void* to, const void* from, std::size_t size, Handle stream);
  Status (*create_stream)(Handle* stream, unsigned flags);
  Status (*is_capturing)(Handle stream, int* capture_status);
  Status (*query_stream)(Handle stream);
  Status (*synchronize_stream)(Handle stream);
  Status (*wait_for_event)(Handle stream, Handle event, unsigned flags);
  Status (*create_event)(Handle* event, unsigned flags);
  Status (*record_event)(Handle event, Handle stream);
  Status (*query_event)(Handle event);
  Status (*launch)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** arguments,
                   void** extra);
};

/// NVIDIA's in driver.cpp, or the stand-in in driver_on_cpu.cpp. Throws where there is none.
const Driver& driver();

}  // namespace repro::digest::cuda
