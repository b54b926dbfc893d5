#include "libtorch/adapter/overrides.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>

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
    if (name == "matmul_precision") context.setFloat32MatmulPrecision(value);
    if (name == "flush_denormal") at::Context::setFlushDenormal(on);
    if (name == "deterministic") {
      context.setDeterministicAlgorithms(on, /*warn_only=*/true);
      context.setDeterministicCuDNN(on);
      context.setDeterministicFillUninitializedMemory(false);
    }
    if (name == "seed" && at::detail::getDefaultCPUGenerator().current_seed() != std::stoull(value))
      at::manual_seed(std::stoull(value));
  }
}

}  // namespace repro::libtorch
