#include "digest/cuda/driver.hpp"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".globl repro_cuda_image\n"
    ".hidden repro_cuda_image\n"
    "repro_cuda_image:\n"
    ".incbin \"" REPRO_CUDA_IMAGE
    "\"\n"
    ".popsection\n");
extern "C" [[gnu::visibility("hidden")]] const char repro_cuda_image[];  // NOLINT(modernize-avoid-c-arrays)

namespace repro::digest::cuda {
namespace {

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error(std::string("there is no CUDA driver: ") + dlerror());
  const auto bind = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) throw std::runtime_error(std::string("the CUDA driver is too old: it lacks ") + name);
  };
  // These are the names under which stream 0 is the legacy default stream, as it is for PyTorch.
  Driver all{};
  all.image = repro_cuda_image;
  bind(all.init, "cuInit");
  bind(all.error_name, "cuGetErrorName");
  bind(all.get_device, "cuDeviceGet");
  bind(all.retain_primary_context, "cuDevicePrimaryCtxRetain");
  bind(all.push_context, "cuCtxPushCurrent_v2");
  bind(all.pop_context, "cuCtxPopCurrent_v2");
  bind(all.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  bind(all.load_module, "cuModuleLoadData");
  bind(all.get_function, "cuModuleGetFunction");
  bind(all.allocate, "cuMemAlloc_v2");
  bind(all.allocate_pinned, "cuMemHostAlloc");
  bind(all.pointer_attribute, "cuPointerGetAttribute");
  bind(all.copy_to_device, "cuMemcpyHtoDAsync_v2");
  bind(all.copy_to_host, "cuMemcpyDtoHAsync_v2");
  bind(all.create_stream, "cuStreamCreate");
  bind(all.is_capturing, "cuStreamIsCapturing");
  bind(all.query_stream, "cuStreamQuery");
  bind(all.synchronize_stream, "cuStreamSynchronize");
  bind(all.wait_for_event, "cuStreamWaitEvent");
  bind(all.create_event, "cuEventCreate");
  bind(all.record_event, "cuEventRecord");
  bind(all.query_event, "cuEventQuery");
  bind(all.launch, "cuLaunchKernel");
  return all;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

}  // namespace repro::digest::cuda
