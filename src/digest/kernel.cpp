#include "digest/kernel.hpp"

#include <array>

namespace repro::digest {

std::span<const Kernel* const> supported_kernels() {
#ifdef __x86_64__
  static constexpr std::array kernels = {&scalar_kernel, &baseline_kernel, &avx2_kernel};
  static const bool has_avx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
  return std::span(kernels).first(has_avx2 ? 3 : 2);
#else
  static constexpr std::array kernels = {&scalar_kernel, &baseline_kernel};
  return kernels;
#endif
}

}  // namespace repro::digest
