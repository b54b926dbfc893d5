#include "digest/kernel.hpp"

#include <array>

namespace repro::digest {

std::span<const Kernel* const> supported_kernels() {
#ifdef __x86_64__
  static constexpr std::array kernels = {&scalar_kernel, &baseline_kernel, &avx2_kernel, &avx512_kernel};
  static const std::size_t count = [] {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 2;
    // Processors from before VBMI2 lower their clock for AVX-512, which would slow the program down.
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vbmi2") ? 4 : 3;
  }();
  return std::span(kernels).first(count);
#else
  static constexpr std::array kernels = {&scalar_kernel, &baseline_kernel};
  return kernels;
#endif
}

}  // namespace repro::digest
