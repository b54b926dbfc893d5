// What the preloaded library calls in the one that does the recording. The pointers are LibTorch's objects.
#pragma once

namespace repro::attach {

struct Hooks {
  void (*saw_module)(const void* module) noexcept;
  void (*saving)(const void* module) noexcept;
  void (*set_training)(const void* module, bool training) noexcept;
  void (*adding_group)(const void* optimizer, const void* group) noexcept;
  void (*tensor_backward)(const void* tensor) noexcept;
  void (*backward)(const void* tensors) noexcept;
  void (*before_step)(const void* optimizer, void* closure) noexcept;
  void (*after_step)(const void* optimizer) noexcept;
  /// Calls `call` with `context`. It runs operators that we need not see, and may throw.
  void (*unobserved)(void (*call)(void*), void* context);
  /// While the program has a Recorder of its own, that one records.
  void (*set_paused)(bool paused) noexcept;
  /// For _exit(), which runs no handlers.
  void (*exiting)(int status) noexcept;
};

/// The recording library's one exported function, a `const Hooks* (bool at_start)`. It returns null outside
/// `repro record`. Operators are traced only where it is called as the process starts.
inline constexpr const char* entry_point = "repro_attach_v1";

}  // namespace repro::attach
