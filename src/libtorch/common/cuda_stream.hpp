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

/// The driver's handle of the current stream on this tensor's device; nothing for any other than a CUDA tensor.
inline std::optional<void*> cuda_stream_of(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return std::nullopt;
  // A CUDAStream is a Stream and no more.
  static auto* const handle_of =
      find_loaded<void*(const c10::Stream*)>("libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv");
  if (!handle_of) return std::nullopt;
  const auto stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(tensor.device());
  return handle_of(&stream);
}

/// Whether copying this tensor to the host would break a CUDA graph that is being captured.
inline bool is_being_captured(const at::Tensor& tensor) {
  const auto stream = cuda_stream_of(tensor);
  if (!stream) return false;
  static auto* const ask = find_loaded<int(void*, int*)>("libcuda.so.1", "cuStreamIsCapturing");
  constexpr int would_wait_for_a_capture = 906;
  int status = 0;
  return ask && (ask(*stream, &status) == would_wait_for_a_capture || status != 0);
}

}  // namespace repro::libtorch
