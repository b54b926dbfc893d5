#include "common/system.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

#include "common/text.hpp"
#include "repro/error.hpp"

namespace repro {

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(content).str();
}

std::string read_file(const std::filesystem::path& path, std::size_t most) {
  std::string start(most, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(static_cast<std::size_t>(file.read(start.data(), std::ssize(start)).gcount()));
  return start;
}

int write_at(int descriptor, const void* data, std::size_t size, std::uint64_t offset) noexcept {
  // Writing past `ulimit -f` raises SIGXFSZ, which would end the program.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur) return EFBIG;
  const auto* bytes = static_cast<const char*>(data);
  for (std::size_t done = 0; done < size;) {
    const auto written = pwrite(descriptor, bytes + done, size - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : EIO;
    done += static_cast<std::size_t>(written);
  }
  return 0;
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  const auto temporary = temporary_beside(path);
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  int error = descriptor < 0 ? errno : write_at(descriptor, content.data(), content.size(), 0);
  if (descriptor >= 0 && close(descriptor) != 0 && error == 0) error = errno;
  if (error == 0 && rename(temporary.c_str(), path.c_str()) != 0) error = errno;
  if (error == 0) return;
  unlink(temporary.c_str());
  throw Error(fmt::format("cannot write {}: {}. Choose a folder that exists, is writable and has space.", path.string(),
                          error_text(error)));
}

bool move_into_place(const std::filesystem::path& from, const std::filesystem::path& to, bool overwrite) {
  if (!overwrite) {
    // link() claims a name atomically, on NFS too. Some file systems have no links; those get a plain check.
    if (link(from.c_str(), to.c_str()) == 0) {
      unlink(from.c_str());
      return true;
    }
    if (errno == EEXIST || access(to.c_str(), F_OK) == 0) return false;
  }
  if (rename(from.c_str(), to.c_str()) != 0) {
    throw Error(fmt::format("cannot create {}: {}. Choose another path.", to.string(), error_text(errno)));
  }
  return true;
}

int above_standard_streams(int descriptor) {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(descriptor);
  return moved;
}

std::filesystem::path temporary_beside(const std::filesystem::path& path) {
  return path.parent_path() / fmt::format(".repro-{}.tmp", random_id());
}

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

std::string random_id() {
  std::random_device source("/dev/urandom");
  return fmt::format("{:08x}{:08x}", source(), source());
}

// glibc has `gettid` only from 2.30 on.
bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<std::int64_t> process_start(std::int64_t process_id) {
  // The second field is the program's name in brackets, and may hold anything.
  const auto status = read_file(fmt::format("/proc/{}/stat", process_id));
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string field;
  if (!(fields >> field) || field == "Z") return std::nullopt;
  constexpr int fields_before_start_time = 18;
  for (int i = 0; i < fields_before_start_time; ++i) fields >> field;
  std::int64_t start = 0;
  return fields >> start ? std::optional(start) : std::nullopt;
}

void warn(std::string_view message) noexcept try {
  const auto line = fmt::format("repro: {}\n", printable(message));
  // Standard error may be a closed pipe, or a file at its size limit.
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  if (write(STDERR_FILENO, line.data(), line.size()) < 0 && (errno == EPIPE || errno == EFBIG)) {
    const timespec now{};
    sigtimedwait(&fatal, nullptr, &now);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
} catch (...) {  // NOLINT(bugprone-empty-catch): out of memory, and nowhere left to say so
}

}  // namespace repro
