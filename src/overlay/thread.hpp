// A traced thread that has stopped in a system call: its registers and its memory.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace repro::overlay {

/// The methods throw `Failure` for an address that the kernel would refuse too, and for a thread that was killed.
class Thread {
 public:
  explicit Thread(pid_t id);

  [[nodiscard]] pid_t id() const { return id_; }
  [[nodiscard]] long call() const;
  [[nodiscard]] std::uint64_t argument(int index) const;
  [[nodiscard]] long result() const;

  // These take effect with `apply`.

  void set_argument(int index, std::uint64_t value);
  /// Makes another system call in place of this one.
  void set_call(long number);
  void set_result(long result);
  /// Makes none.
  void answer(long result);
  /// For registers that were read as a call began: they make it once more.
  void repeat_call();
  void apply();

  [[nodiscard]] std::string text_at(std::uint64_t address) const;
  [[nodiscard]] std::string bytes_at(std::uint64_t address, std::size_t size) const;
  void write(std::uint64_t address, std::string_view bytes) const;

  /// The real path of a descriptor, or of the working folder for AT_FDCWD.
  [[nodiscard]] std::string path_of(int descriptor) const;
  /// The link in /proc that stands for it.
  [[nodiscard]] std::string link_to(int descriptor) const;
  [[nodiscard]] std::int64_t offset_of(int descriptor) const;

 private:
  [[noreturn]] void fail() const;

  pid_t id_;
  user_regs_struct registers_{};
  long call_ = 0;
  bool has_other_call_ = false;
};

template <typename Value>
std::string_view bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace repro::overlay
