#include "log/replacing.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "common/system.hpp"
#include "log/format.hpp"
#include "repro/error.hpp"

namespace repro::log {
namespace {

// A lock of the open file, and not of the process: that one would go with any descriptor that is closed.
bool lock(int descriptor, int command, struct flock& request) {
  request.l_whence = SEEK_SET;
  request.l_len = 1;
  return fcntl(descriptor, command, &request) == 0;
}

int open_to_lock(const std::filesystem::path& file) {
  return above_standard_streams(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

/// Not through HDF5, which may have the file open for the program already, and cannot open a log that was cut short.
bool is_log(const std::filesystem::path& path) {
  constexpr std::size_t root_group_lies_within = 16 << 10;
  const auto start = read_file(path, root_group_lies_within);
  return start.starts_with("\x89HDF") && start.find(format_attribute) != std::string::npos;
}

}  // namespace

UseMark::UseMark(const std::filesystem::path& file) : descriptor_(open_to_lock(file)), owner_(getpid()) {
  struct flock shared{};
  shared.l_type = F_RDLCK;
  lock(descriptor_, F_OFD_SETLK, shared);
}

// Forked children share the lock, so closing would not end it, and they must not end it either.
UseMark::~UseMark() {
  if (descriptor_ < 0 || owner_ != getpid()) return;
  struct flock none{};
  none.l_type = F_UNLCK;
  lock(descriptor_, F_OFD_SETLK, none);
  close(descriptor_);
}

bool is_in_use(const std::filesystem::path& file) {
  const int descriptor = open_to_lock(file);
  struct flock hindrance{};
  hindrance.l_type = F_WRLCK;
  // NFS makes a lock of the whole file out of the one that an HDF5 reader takes.
  const bool is_marked =
      lock(descriptor, F_OFD_GETLK, hindrance) && hindrance.l_type != F_UNLCK && hindrance.l_len == 1;
  if (descriptor >= 0) close(descriptor);
  return is_marked;
}

void throw_in_use(const std::filesystem::path& output) {
  throw Error(fmt::format("a recording to {} is still running. Wait for it, or choose another path.", output.string()));
}

bool has_content(const std::filesystem::path& path) {
  std::error_code ignored;
  return is_regular_file(path, ignored) && !is_empty(path, ignored);
}

void check_replaceable(const std::filesystem::path& path, bool overwrite, std::string_view how_to_force) {
  std::error_code ignored;
  if (!exists(symlink_status(path, ignored))) return;
  if (exists(status(path, ignored)) && !is_regular_file(path, ignored))
    throw Error(fmt::format("{} exists and is not a file. Choose another path.", path.string()));
  if (has_content(path) && !is_log(path)) {
    throw Error(fmt::format(
        "{} exists already, and is no log, so it is not replaced. Choose another path, or remove it.", path.string()));
  }
  if (is_in_use(path)) throw_in_use(path);
  if (!overwrite) {
    throw Error(
        fmt::format("{} exists already. Choose another path, or {} to replace it.", path.string(), how_to_force));
  }
}

}  // namespace repro::log
