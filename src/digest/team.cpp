#include "digest/team.hpp"

#include <dlfcn.h>
#include <pthread.h>

namespace repro::digest {
namespace {

template <typename Function>
Function* loaded(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

/// GNU's entry points, which LLVM's and Intel's runtimes have too.
struct Runtime {
  void (*parallel)(void (*)(void*), void*, unsigned,
                   unsigned) = loaded<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
  int (*most_threads)() = loaded<int()>("omp_get_max_threads");
  int (*in_parallel)() = loaded<int()>("omp_in_parallel");
  int (*index)() = loaded<int()>("omp_get_thread_num");
  int (*count)() = loaded<int()>("omp_get_num_threads");
};

const Runtime& runtime() {
  static const Runtime found;
  return found;
}

bool forked = false;
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int team_size() {
  const auto& [parallel, most_threads, in_parallel, index, count] = runtime();
  return !forked && parallel && most_threads && in_parallel && index && count && in_parallel() == 0 ? most_threads()
                                                                                                    : 1;
}

void on_team(const std::function<void(int index, int count)>& work) {
  const auto call = [](void* function) {
    (*static_cast<const std::function<void(int, int)>*>(function))(runtime().index(), runtime().count());
  };
  // With no number given, the runtime uses its pool as it stands.
  runtime().parallel(call, const_cast<std::function<void(int, int)>*>(&work), 0, 0);
}

}  // namespace repro::digest
