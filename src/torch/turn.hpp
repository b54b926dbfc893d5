#pragma once

namespace repro::libtorch {

/// One thread's turn at the recorder's state. It is false, and nothing may be touched, where the thread has a turn
/// already: our own calls into LibTorch come back to us.
class Turn {
 public:
  Turn();
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  explicit operator bool() const { return taken_; }

 private:
  bool taken_ = false;
  int saved_errno_;
};

}  // namespace repro::libtorch
