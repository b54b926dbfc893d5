#include "libtorch/adapter/exiting.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/record_function.h>

#include <future>

#include "digest/device.hpp"

namespace repro::libtorch {
namespace {

thread_local bool streams_are_gone = false;

struct ThreadsEnd {
  ThreadsEnd() = default;
  ThreadsEnd(const ThreadsEnd&) = delete;
  ThreadsEnd& operator=(const ThreadsEnd&) = delete;
  ~ThreadsEnd() { streams_are_gone = true; }
};

}  // namespace

void await_threads_end() { thread_local const ThreadsEnd end; }

void note_that_streams_are_gone() { streams_are_gone = true; }

void with_streams(c10::Device device, const std::function<void()>& action) {
  if (device.is_cpu() && !digest::cpu_is_gpu()) return action();
  if (!streams_are_gone) return action();
  std::async(std::launch::async, [&] {
    const at::DisableRecordFunctionGuard unobserved;
    if (device.is_cuda()) at::detail::getCUDAHooks().deviceSynchronize(device.index());
    action();
  }).get();
}

}  // namespace repro::libtorch
