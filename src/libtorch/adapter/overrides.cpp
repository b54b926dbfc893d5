#include "libtorch/adapter/overrides.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <torch/version.h>

#include "record/overrides.hpp"

namespace repro::libtorch {

void apply_overrides() {
  auto& context = at::globalContext();
  for (const auto& [name, value] : record::overrides()) {
    const bool on = value == "on";
    if (name == "threads" && at::get_num_threads() != std::stoi(value)) at::set_num_threads(std::stoi(value));
    if (name == "onednn") context.setUserEnabledMkldnn(on);
    if (name == "cudnn_benchmark") context.setBenchmarkCuDNN(on);
    if (name == "cudnn_tf32") context.setAllowTF32CuDNN(on);
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 10
    // A precision that was set for a whole backend outlasts the old setters.
    for (const auto work : {at::Float32Op::CONV, at::Float32Op::RNN}) {
      if (name == "cudnn_tf32" && !on)
        context.setFloat32Precision(at::Float32Backend::CUDA, work, at::Float32Precision::IEEE);
      if (name == "onednn_precision")
        context.setFloat32Precision(at::Float32Backend::MKLDNN, work, at::str2precision(value));
    }
#endif
    if (name == "attention") {
      context.setSDPUseFlash(false);
      context.setSDPUseMemEfficient(false);
      context.setSDPUseCuDNN(false);
      context.setSDPUseMath(true);
    }
    if (name == "matmul_precision") context.setFloat32MatmulPrecision(value);
    if (name == "flush_denormal") at::Context::setFlushDenormal(on);
    if (name == "deterministic") {
      context.setDeterministicAlgorithms(value != "off", /*warn_only=*/value == "warn");
      context.setDeterministicCuDNN(value != "off");
      context.setDeterministicFillUninitializedMemory(false);
    }
    if (name == "seed" && at::detail::getDefaultCPUGenerator().current_seed() != std::stoull(value))
      at::manual_seed(std::stoull(value));
  }
}

}  // namespace repro::libtorch
