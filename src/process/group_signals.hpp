#pragma once

#include <sys/types.h>

namespace repro::process {

/// Tells a signal that was sent to our whole process group, as by Ctrl-C or a scheduler, from one sent to us alone.
///
/// The two look alike to the receiver. Relaying the first kind would deliver it twice, and many programs save a
/// checkpoint on one signal and abort on the second. So an idle process waits in our group with all signals blocked,
/// and what it has pending was sent to the group. It is `cat`, so that `pkill repro` does not reach it.
class GroupSignals {
 public:
  GroupSignals() { start(); }
  ~GroupSignals() { stop(); }
  GroupSignals(const GroupSignals&) = delete;
  GroupSignals& operator=(const GroupSignals&) = delete;

  bool also_got(int signal);

 private:
  void start();
  void stop();

  pid_t process_ = -1;
  int input_ = -1;
  unsigned long long pending_ = 0;
};

}  // namespace repro::process
