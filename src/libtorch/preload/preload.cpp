// Stands in for a few of LibTorch's exported functions: tells the recording library, and calls the original.
//
// No LibTorch header is included. Each function is declared under its mangled name, which fixes its parameters, with
// types that are passed in the same way; so this part is harmless with any version of LibTorch.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <new>
#include <type_traits>

#include "libtorch/preload/loader.hpp"

#define REPRO_EXPORT __attribute__((visibility("default")))

namespace repro::attach {

/// Any class that is returned through memory. One that is only forwarded is built in the caller's memory, so its size
/// does not matter; the one that is held on to is a Tensor, which is a pointer.
struct Returned {
  void* word;
  ~Returned() {}  // NOLINT(modernize-use-equals-default): makes the type non-trivial, as the real ones are
};

namespace {

template <typename Function>
Function* resolved(std::atomic<void*>& cache, const char* symbol, const void* caller) {
  if (!cache) cache = original(symbol, caller);
  return reinterpret_cast<Function*>(cache.load());
}

template <typename... Arguments>
void tell(void (*Hooks::*hook)(Arguments...) noexcept, std::type_identity_t<Arguments>... arguments) {
  if (const auto* table = hooks()) (table->*hook)(arguments...);
}

template <typename Call>
void unobserved(Call call) {
  const auto* table = hooks();
  table ? table->unobserved([](void* context) { (*static_cast<Call*>(context))(); }, &call) : call();
}

Returned step_through(Returned (*step)(void*, void*), void* optimizer, void* closure) {
  if (!hooks()) report_unrecorded();
  tell(&Hooks::before_step, optimizer, closure);
  Returned loss{};
  unobserved([&] { new (&loss) Returned(step(optimizer, closure)); });
  tell(&Hooks::after_step, optimizer);
  return loss;
}

[[noreturn]] void exit_now(int status) {
  if (const auto* table = loaded_hooks()) table->exiting(status);
  // Not through dlsym, which is unsafe after vfork() and in a signal handler.
  while (true) syscall(SYS_exit_group, status);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REPRO_INTERPOSE(symbol, Result, name, parameters, body)                              \
  REPRO_EXPORT Result name parameters asm(symbol);                                           \
  Result name parameters {                                                                   \
    static std::atomic<void*> cache = nullptr;                                               \
    auto* const real = resolved<decltype(name)>(cache, symbol, __builtin_return_address(0)); \
    body                                                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Any call on a module shows that it is alive, and lets its names be read. `Small` is any argument that fits a
// register: a bool, a device or a dtype.
using Small = std::uintptr_t;
#define REPRO_MODULE_METHOD(symbol, Result, name)                                          \
  REPRO_INTERPOSE(symbol, Result, name, (const void* module, Small a, Small b, Small c), { \
    tell(&Hooks::saw_module, module);                                                      \
    return real(module, a, b, c);                                                          \
  })

REPRO_MODULE_METHOD("_ZNK5torch2nn6Module10parametersEb", Returned, parameters)
REPRO_MODULE_METHOD("_ZNK5torch2nn6Module16named_parametersB5cxx11Eb", Returned, named_parameters)
REPRO_MODULE_METHOD("_ZN5torch2nn6Module2toEN3c106DeviceEb", void, to_device)
REPRO_MODULE_METHOD("_ZN5torch2nn6Module2toEN3c1010ScalarTypeEb", void, to_dtype)
REPRO_MODULE_METHOD("_ZN5torch2nn6Module2toEN3c106DeviceENS2_10ScalarTypeEb", void, to_device_and_dtype)
REPRO_MODULE_METHOD("_ZN5torch2nn6Module9zero_gradEb", void, zero_grad)
REPRO_MODULE_METHOD("_ZN5torch2nn6Module4loadERNS_9serialize12InputArchiveE", void, load)

REPRO_INTERPOSE("_ZNK5torch2nn6Module4saveERNS_9serialize13OutputArchiveE", void, save,
                (const void* module, void* archive), {
                  tell(&Hooks::saving, module);
                  real(module, archive);
                })

REPRO_INTERPOSE("_ZN5torch2nn6Module5trainEb", void, train, (const void* module, bool training), {
  tell(&Hooks::set_training, module, training);
  real(module, training);
})

REPRO_INTERPOSE("_ZN5torch5optim9Optimizer15add_param_groupERKNS0_19OptimizerParamGroupE", void, add_param_group,
                (void* optimizer, const void* group), {
                  tell(&Hooks::adding_group, optimizer, group);
                  real(optimizer, group);
                })

struct ArrayRef {
  const void* data;
  Small size;
};

REPRO_INTERPOSE("_ZNK2at6Tensor9_backwardEN3c108ArrayRefIS0_EERKSt8optionalIS0_ES4_IbEb", void, tensor_backward,
                (const void* tensor, ArrayRef inputs, const void* gradient, Small retain, Small create), {
                  tell(&Hooks::tensor_backward, tensor);
                  unobserved([&] { real(tensor, inputs, gradient, retain, create); });
                })

REPRO_INTERPOSE("_ZN5torch8autograd8backwardERKSt6vectorIN2at6TensorESaIS3_EES7_St8optionalIbEbS7_", void, backward,
                (const void* tensors, const void* gradients, Small retain, Small create, const void* inputs), {
                  tell(&Hooks::backward, tensors);
                  real(tensors, gradients, retain, create, inputs);
                })

#define REPRO_OPTIMIZER(mangled_class, name)                                                            \
  REPRO_INTERPOSE("_ZN5torch5optim" mangled_class "4stepESt8functionIFN2at6TensorEvEE", Returned, name, \
                  (void* optimizer, void* closure), { return step_through(real, optimizer, closure); })

REPRO_OPTIMIZER("3SGD", sgd_step)
REPRO_OPTIMIZER("4Adam", adam_step)
REPRO_OPTIMIZER("5AdamW", adamw_step)
REPRO_OPTIMIZER("7Adagrad", adagrad_step)
REPRO_OPTIMIZER("7RMSprop", rmsprop_step)
REPRO_OPTIMIZER("5LBFGS", lbfgs_step)

}  // namespace repro::attach

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {
REPRO_EXPORT void repro_preload_recorders(int change) { repro::attach::count_recorders(change); }

// The usual way for a forked child to end.
REPRO_EXPORT void _exit(int status) { repro::attach::exit_now(status); }
REPRO_EXPORT void _Exit(int status) noexcept { repro::attach::exit_now(status); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)
