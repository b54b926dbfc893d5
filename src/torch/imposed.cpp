#include "torch/imposed.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "record/rerun.hpp"

namespace repro::libtorch {

void impose_settings() {
  using record::imposed;
  auto& context = at::globalContext();
  if (const auto threads = imposed("threads"); threads && at::get_num_threads() != std::stoi(*threads))
    at::set_num_threads(std::stoi(*threads));
  if (const auto onednn = imposed("onednn")) context.setUserEnabledMkldnn(*onednn == "on");
  if (const auto benchmark = imposed("cudnn_benchmark")) context.setBenchmarkCuDNN(*benchmark == "on");
  if (const auto tf32 = imposed("cudnn_tf32")) context.setAllowTF32CuDNN(*tf32 == "on");
  if (const auto precision = imposed("matmul_precision")) context.setFloat32MatmulPrecision(*precision);
  if (const auto flush = imposed("flush_denormal")) at::Context::setFlushDenormal(*flush == "on");
  if (const auto deterministic = imposed("deterministic")) {
    context.setDeterministicAlgorithms(*deterministic == "on", /*warn_only=*/true);
    context.setDeterministicCuDNN(*deterministic == "on");
    context.setDeterministicFillUninitializedMemory(false);
  }
  if (const auto seed = imposed("seed");
      seed && at::detail::getDefaultCPUGenerator().current_seed() != std::stoull(*seed))
    at::manual_seed(std::stoull(*seed));
}

}  // namespace repro::libtorch
