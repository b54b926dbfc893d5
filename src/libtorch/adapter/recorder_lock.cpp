#include "libtorch/adapter/recorder_lock.hpp"

#include <pthread.h>

#include <cerrno>
#include <mutex>

#include "log/writer.hpp"
#include "record/trace.hpp"

namespace repro::libtorch {
namespace {

std::mutex recorder_mutex;
thread_local bool holds_lock = false;

// Holding the lock across fork() keeps the child's copy whole. HDF5's lock is taken inside it, and handlers
// run in the reverse order of their registration, so this one must be registered after that one.
void lock_for_fork() {
  if (!holds_lock) recorder_mutex.lock();
}
void unlock_after_fork() {
  if (!holds_lock) recorder_mutex.unlock();
}

}  // namespace

RecorderLock::RecorderLock() : saved_errno_(errno) {
  [[maybe_unused]] static const int registered =
      (log::guard_forks(), pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork));
  if (holds_lock) return;
  recorder_mutex.lock();
  holds_lock = taken_ = true;
  record::trace::pause();
}

RecorderLock::~RecorderLock() {
  errno = saved_errno_;
  if (!taken_) return;
  record::trace::resume();
  holds_lock = false;
  recorder_mutex.unlock();
}

}  // namespace repro::libtorch
