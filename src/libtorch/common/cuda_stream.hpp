// The CUDA stream that LibTorch is using. It is found at run time, so that one build serves LibTorch with and without
// CUDA.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include <optional>

namespace repro::libtorch {

template <typename Function>
Function* find_loaded(const char* library, const char* symbol) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(handle ? dlsym(handle, symbol) : nullptr);
}

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

/// The driver's handle of it; nothing for any other than a CUDA stream.
inline std::optional<void*> handle_of_stream(const c10::Stream& stream) {
  if (!stream.device().is_cuda()) return std::nullopt;
  // A CUDAStream is a Stream and no more.
  static auto* const handle_of =
      find_loaded<void*(const c10::Stream*)>("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
  if (!handle_of) return std::nullopt;
  return handle_of(&stream);
}

/// Whether copying this tensor to the host would break a CUDA graph that is being captured.
inline bool is_being_captured(const at::Tensor& tensor) {
  const auto stream = tensor.is_cuda() ? handle_of_stream(current_stream(tensor.device())) : std::nullopt;
  if (!stream) return false;
  static auto* const ask = find_loaded<int(void*, int*)>("libcuda.so.1", "cuStreamIsCapturing");
  constexpr int would_wait_for_a_capture = 906;
  int status = 0;
  return ask && (ask(*stream, &status) == would_wait_for_a_capture || status != 0);
}

}  // namespace repro::libtorch
