#include "libtorch/adapter/runtime.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <torch/version.h>

#include <algorithm>
#include <mutex>

#include "libtorch/adapter/tensors.hpp"
#include "record/process.hpp"

namespace repro::libtorch {
namespace {

int thread_count() {
  // at::get_num_threads() would also set up this thread's pool, and so could change what the program gets.
  const auto threads = at::Context::hasOpenMP() ? record::openmp_threads() : std::nullopt;
  return threads ? *threads : at::get_num_threads();
}

const char* on_off(bool flag) { return flag ? "on" : "off"; }

/// The old getters throw once the program has set precision for each backend.
template <typename Getter>
std::string precision_flag(Getter getter) try {
  return getter();
} catch (const c10::Error&) {
  return "set for each backend";
}

}  // namespace

record::Generator read_generator(const at::Generator& generator) {
  // Waiting could deadlock where this thread holds the lock; where another holds it, the state is racy anyway.
  const std::unique_lock lock(generator.unsafeGetGeneratorImpl()->mutex_, std::try_to_lock);
  const auto state = generator.get_state();
  return record::from_torch_state({static_cast<const char*>(state.const_data_ptr()), state.nbytes()});
}

std::string autocast_state() {
  std::string state;
  for (const auto device : {at::kCPU, at::kCUDA}) {
    if (!at::autocast::is_autocast_enabled(device)) continue;
    state += (state.empty() ? "" : ", ") + c10::DeviceTypeName(device, true) + " " +
             std::string(dtype_name(at::autocast::get_autocast_dtype(device)));
  }
  return state.empty() ? "off" : state;
}

void record_runtime(record::Step& step, const std::vector<c10::Device>& devices) {
  const auto& context = at::globalContext();
  step.environment("language", "c++");
  step.environment("torch", TORCH_VERSION);
  step.environment("device", devices.empty() ? "cpu" : c10::DeviceTypeName(devices.front().type(), true));
  step.environment("threads", std::to_string(thread_count()));
  step.environment("cpu_dispatch", at::get_cpu_capability());
  step.environment("onednn", on_off(at::Context::hasMKLDNN() && context.userEnabledMkldnn()));
  step.environment("deterministic", context.deterministicAlgorithms() && context.deterministicAlgorithmsWarnOnly()
                                        ? "warn only"
                                        : on_off(context.deterministicAlgorithms()));
  step.environment("default_dtype", dtype_name(c10::get_default_dtype_as_scalartype()));
  step.environment("flush_denormal", on_off(record::flushes_denormals()));
  step.environment("matmul_precision", precision_flag([&] {
                     const auto precision = context.float32MatmulPrecision();
                     return precision == at::Float32MatmulPrecision::HIGHEST ? "highest"
                            : precision == at::Float32MatmulPrecision::HIGH  ? "high"
                                                                             : "medium";
                   }));
  if (std::ranges::none_of(devices, &c10::Device::is_cuda)) return;
  step.environment("cuda", std::to_string(at::Context::versionCUDART()));
  const bool cudnn = at::Context::hasCuDNN() && context.userEnabledCuDNN();
  step.environment("cudnn", cudnn ? std::to_string(at::Context::versionCuDNN()) : "off");
  step.environment("cudnn_benchmark", on_off(context.benchmarkCuDNN()));
  step.environment("cudnn_deterministic", on_off(context.deterministicCuDNN()));
  step.environment("cudnn_tf32", precision_flag([&] { return on_off(context.allowTF32CuDNN()); }));
}

}  // namespace repro::libtorch
