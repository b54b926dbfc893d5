// The Python process that follows A on a C++ program's behalf: repro_audit/_equivalence/port.py.
#pragma once

#include <sys/types.h>

#include <ATen/core/ivalue.h>
#include <filesystem>
#include <vector>

namespace repro::attach {

class PortLink {
 public:
  /// Starts it with A's interpreter, once A has said which that is.
  explicit PortLink(const std::filesystem::path& folder);

  /// The message begins with its kind. Throws where the process is gone.
  [[nodiscard]] c10::IValue ask(std::vector<c10::IValue> message) const;
  /// Waits until it has reported on the last step.
  void end() const;

 private:
  int socket_ = -1;
  pid_t parent_;
  pid_t child_ = 0;
};

}  // namespace repro::attach
