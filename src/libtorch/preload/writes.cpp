// Notes each file that a process opens for writing or renames, in the journal of common/file_journal.hpp.
//
// These functions are called in signal handlers and after vfork(), so they allocate nothing and take no lock.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "common/file_journal.hpp"

namespace repro::attach {
namespace {

using Path = std::array<char, PATH_MAX>;

Path journal{};  // empty where nothing is recorded
std::atomic<long long> steps = 0;
std::atomic<pid_t> stepping_process = 0;  // a forked child counts anew

[[gnu::constructor]] void find_journal() {
  const char* folder = std::getenv("REPRO_RECORD_FOLDER");
  const char* launch = std::getenv("REPRO_RECORD_LAUNCH");
  if (folder && launch) std::snprintf(journal.data(), journal.size(), "%s/launch-%s%s", folder, launch, journal_ending);
  if (const char* path = std::getenv("REPRO_LOCK_STEP_JOURNAL"))
    std::snprintf(journal.data(), journal.size(), "%s", path);
}

long long nanoseconds(timespec time) { return time.tv_sec * 1'000'000'000LL + time.tv_nsec; }

/// One or two lines, which reach the journal together.
class Lines {
 public:
  void add(FileEvent event, const char* path, long long size = 0, long long time = 0) {
    const long long own_steps = stepping_process == getpid() ? steps.load() : 0;
    size_ += 1 + std::snprintf(&text_[size_], longest_line, "%c %d %d %lld %lld %lld %.*s", static_cast<char>(event),
                               getpid(), static_cast<int>(syscall(SYS_gettid)), own_steps, size, time, PATH_MAX, path);
  }

  // A journal with a hole is removed, so that the run's files count as not covered.
  void write_out() const {
    const auto file = static_cast<int>(syscall(SYS_openat, AT_FDCWD, journal.data(), O_WRONLY | O_APPEND | O_CLOEXEC));
    const bool is_written = file >= 0 && has_room(file) && syscall(SYS_write, file, text_.data(), size_) == size_;
    if (!is_written) unlink(journal.data());
    if (file >= 0) syscall(SYS_close, file);
  }

 private:
  static constexpr int longest_line = PATH_MAX + 128;

  /// Writing past the limit would raise SIGXFSZ.
  [[nodiscard]] bool has_room(int file) const {
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return true;
    return static_cast<rlim_t>(lseek(file, 0, SEEK_END)) + size_ < limit.rlim_cur;
  }

  std::array<char, 2UL * longest_line> text_;
  long size_ = 0;
};

class KeepErrno {
 public:
  KeepErrno() = default;
  KeepErrno(const KeepErrno&) = delete;
  KeepErrno& operator=(const KeepErrno&) = delete;
  ~KeepErrno() { errno = saved_; }

 private:
  int saved_ = errno;
};

/// Empty where it is not known.
Path path_of(int descriptor) {
  std::array<char, 32> link{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  Path path{};
  const bool is_known = descriptor == AT_FDCWD ? getcwd(path.data(), path.size()) != nullptr
                                               : readlink(link.data(), path.data(), path.size() - 1) > 0;
  if (!is_known) path[0] = '\0';
  return path;
}

Path path_of(int folder, const char* name) {
  Path path = name[0] == '/' ? Path() : path_of(folder);
  const auto used = std::strlen(path.data());
  std::snprintf(&path[used], path.size() - used, "%s%s", used > 0 ? "/" : "", name);
  return path;
}

[[gnu::noinline]] void note_open(int descriptor, bool appends) {
  const KeepErrno keep;
  struct stat status{};
  if (journal[0] == '\0' || fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return;
  Lines lines;
  lines.add(appends ? FileEvent::appending : FileEvent::opened, path_of(descriptor).data(), status.st_size,
            nanoseconds(status.st_mtim));
  lines.write_out();
}

int opened(int descriptor, int flags) {
  if (descriptor >= 0 && (flags & O_ACCMODE) != O_RDONLY) note_open(descriptor, (flags & O_APPEND) != 0);
  return descriptor;
}

FILE* opened(FILE* file, const char* mode) {
  if (file && (mode[0] != 'r' || std::strchr(mode, '+'))) note_open(fileno(file), mode[0] == 'a');
  return file;
}

[[gnu::noinline]] int moved(int result, int from_folder, const char* from, int to_folder, const char* to) {
  if (result != 0 || journal[0] == '\0') return result;
  const KeepErrno keep;
  Lines lines;
  lines.add(FileEvent::moved_from, path_of(from_folder, from).data());
  lines.add(FileEvent::moved_to, path_of(to_folder, to).data());
  lines.write_out();
  return result;
}

void note(FileEvent event, const char* path) {
  if (event == FileEvent::stepped) {
    if (stepping_process.exchange(getpid()) != getpid()) steps = 0;
    ++steps;
    return;
  }
  if (journal[0] == '\0') return;
  const KeepErrno keep;
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  Lines lines;
  lines.add(event, path[0] == '\0' ? "" : path_of(AT_FDCWD, path).data(), 0, nanoseconds(now));
  lines.write_out();
}

template <typename Function>
Function* next(std::atomic<void*>& cache, const char* symbol) {
  if (!cache) cache = dlsym(RTLD_NEXT, symbol);
  return reinterpret_cast<Function*>(cache.load());
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

}  // namespace

// Each has a name of its own here, since the C library's headers may define the real one inline.
// NOLINTBEGIN(bugprone-macro-parentheses, modernize-avoid-variadic-functions)
#define REPRO_STAND_IN(symbol, Result, parameters, ...)                               \
  __attribute__((visibility("default"))) Result our_##symbol parameters asm(#symbol); \
  Result our_##symbol parameters {                                                    \
    static std::atomic<void*> cache = nullptr;                                        \
    auto* const real = next<decltype(our_##symbol)>(cache, #symbol);                  \
    __VA_ARGS__                                                                       \
  }

#define REPRO_READ_MODE                                             \
  std::va_list rest;                                                \
  va_start(rest, flags);                                            \
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0; \
  va_end(rest);

#define REPRO_OPENERS(size)                                                                                        \
  REPRO_STAND_IN(open##size, int, (const char* path, int flags, ...),                                              \
                 REPRO_READ_MODE return opened(real(path, flags, mode), flags);)                                   \
  REPRO_STAND_IN(openat##size, int, (int folder, const char* path, int flags, ...),                                \
                 REPRO_READ_MODE return opened(real(folder, path, flags, mode), flags);)                           \
  REPRO_STAND_IN(creat##size, int, (const char* path, mode_t mode), return opened(real(path, mode), O_WRONLY);)    \
  REPRO_STAND_IN(mkstemp##size, int, (char* path), return opened(real(path), O_WRONLY);)                           \
  REPRO_STAND_IN(fopen##size, FILE*, (const char* path, const char* mode), return opened(real(path, mode), mode);) \
  REPRO_STAND_IN(freopen##size, FILE*, (const char* path, const char* mode, FILE* file),                           \
                 return opened(real(path, mode, file), mode);)

REPRO_OPENERS()
REPRO_OPENERS(64)
REPRO_STAND_IN(rename, int, (const char* from, const char* to),
               return moved(real(from, to), AT_FDCWD, from, AT_FDCWD, to);)
REPRO_STAND_IN(renameat, int, (int from_folder, const char* from, int to_folder, const char* to),
               return moved(real(from_folder, from, to_folder, to), from_folder, from, to_folder, to);)
REPRO_STAND_IN(renameat2, int, (int from_folder, const char* from, int to_folder, const char* to, unsigned flags),
               return moved(real(from_folder, from, to_folder, to, flags), from_folder, from, to_folder, to);)
// NOLINTEND(bugprone-macro-parentheses, modernize-avoid-variadic-functions)

}  // namespace repro::attach

extern "C" __attribute__((visibility("default"))) void repro_preload_note(repro::FileEvent event, const char* path) {
  repro::attach::note(event, path);
}
