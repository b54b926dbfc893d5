#include "torch/turn.hpp"

#include <pthread.h>

#include <cerrno>
#include <mutex>

#include "log/writer.hpp"
#include "record/trace.hpp"

namespace repro::libtorch {
namespace {

std::mutex turn_mutex;
thread_local bool has_turn = false;

// Holding the lock across fork() keeps the child's copy whole. HDF5's lock is taken inside a turn, and handlers
// run in the reverse order of their registration, so this one must be registered after that one.
void lock_turn() {
  if (!has_turn) turn_mutex.lock();
}
void unlock_turn() {
  if (!has_turn) turn_mutex.unlock();
}

}  // namespace

Turn::Turn() : saved_errno_(errno) {
  [[maybe_unused]] static const int registered =
      (log::guard_forks(), pthread_atfork(lock_turn, unlock_turn, unlock_turn));
  if (has_turn) return;
  turn_mutex.lock();
  has_turn = taken_ = true;
  record::trace::pause();
}

Turn::~Turn() {
  errno = saved_errno_;
  if (!taken_) return;
  record::trace::resume();
  has_turn = false;
  turn_mutex.unlock();
}

}  // namespace repro::libtorch
