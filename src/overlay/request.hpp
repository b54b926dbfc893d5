#pragma once

#include <functional>

#include "overlay/calls.hpp"
#include "overlay/thread.hpp"
#include "overlay/view.hpp"

namespace repro::overlay {

/// The thread has no memory yet for the arguments that we give it.
struct NeedsScratch {};

/// One system call of the program, and what is to become of it. Left alone, it runs as it is.
class Request {
 public:
  static constexpr std::size_t scratch_size = 1 << 16;

  /// `scratch` is the address of that many bytes in the thread's process, or 0.
  Request(const Thread& stopped, const Call& its_call, std::uint64_t scratch)
      : thread(stopped), call(its_call), scratch_(scratch) {}

  [[nodiscard]] int number(int argument) const { return static_cast<int>(thread.argument(argument)); }
  [[nodiscard]] int flags() const { return call.flags < 0 ? 0 : number(call.flags); }
  /// With a link at its end followed as most calls do it.
  [[nodiscard]] Asked asked(PathArguments path, bool changes) const;
  /// Likewise, for a text that is in no argument of its own.
  [[nodiscard]] Asked asked(std::string text, int folder, bool changes) const;

  /// Returns the address at which the thread finds these bytes, with a zero after them.
  std::uint64_t hand_over(std::string_view bytes);
  void set_argument(int index, std::uint64_t value);
  void set_call(long number);
  /// Has the call take this real path.
  void send_to(const std::string& real);
  /// The call is not made.
  void answer(long its_result) { result = its_result; }

  Thread thread;
  Call call;
  /// Is given the call's result, and returns the one that the program gets.
  std::function<long(long)> after;
  bool is_changed = false;
  std::optional<long> result;  // where the call is not made

 private:
  std::uint64_t scratch_;
  std::size_t used_ = 0;
};

}  // namespace repro::overlay
