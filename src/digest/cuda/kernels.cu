// All that a GPU runs and the CPU tests do not.
#include "digest/cuda/kernels.hpp"

namespace repro::digest::cuda {

struct EachThread {
  template <typename Phase>
  REPRO_DEVICE void operator()(const Phase& phase) const {
    phase(threadIdx.x);
    __syncthreads();
  }
};

extern "C" __global__ void __launch_bounds__(threads_per_block, 3) repro_hash_units(const Launch launch) {
  __shared__ UnitMemory memory;
  hash_unit(launch, blockIdx.x, memory, EachThread{});
}

extern "C" __global__ void __launch_bounds__(threads_per_block) repro_total_jobs(const Launch launch) {
  __shared__ JobMemory memory;
  total_job(launch, blockIdx.x, memory, EachThread{});
}

}  // namespace repro::digest::cuda
