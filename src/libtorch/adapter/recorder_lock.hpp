#pragma once

namespace repro::libtorch {

/// Guards the recorder's state. It is false, and nothing may be touched, where this thread holds the lock
/// already: our own calls into LibTorch come back to us.
class RecorderLock {
 public:
  RecorderLock();
  ~RecorderLock();
  RecorderLock(const RecorderLock&) = delete;
  RecorderLock& operator=(const RecorderLock&) = delete;

  explicit operator bool() const { return taken_; }

 private:
  bool taken_ = false;
  int saved_errno_;
};

}  // namespace repro::libtorch
