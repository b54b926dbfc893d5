#include "overlay/copying.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <tuple>

#include "repro/error.hpp"

namespace repro::overlay {

namespace fs = std::filesystem;

void copy_status(const fs::path& from, const fs::path& to) {
  struct stat status{};
  require(lstat(from.c_str(), &status));
  std::ignore = lchown(to.c_str(), status.st_uid, status.st_gid);
  if (!S_ISLNK(status.st_mode)) chmod(to.c_str(), status.st_mode & ALLPERMS);
  const std::array times{status.st_atim, status.st_mtim};
  utimensat(AT_FDCWD, to.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

void copy_with_status(const fs::path& from, const fs::path& to, Content content) try {
  if (content == Content::kept) fs::copy(from, to, fs::copy_options::copy_symlinks);
  if (content == Content::dropped) std::ofstream(to).close();
  copy_status(from, to);
} catch (const fs::filesystem_error& error) {
  std::error_code ignored;
  fs::remove(to, ignored);
  throw Error(
      fmt::format("the command changes {}, and that cannot be copied for it: {}. Give --logs a folder with room for "
                  "the file, or have the command open it for reading only.",
                  from.string(), error.code().message()));
}

bool is_same_file(const std::string& a, const std::string& b) {
  const auto facts = [](const std::string& path) {
    struct stat it{};
    lstat(path.c_str(), &it);
    return std::tuple(it.st_mode, it.st_size, it.st_mtim.tv_sec, it.st_mtim.tv_nsec);
  };
  if (facts(a) != facts(b) || !S_ISREG(std::get<0>(facts(a)))) return false;
  // A write through mapped memory need not change the time.
  constexpr std::size_t piece = 1 << 20;
  std::ifstream file_a(a, std::ios::binary);
  std::ifstream file_b(b, std::ios::binary);
  std::string bytes_a(piece, '\0');
  std::string bytes_b(piece, '\0');
  while (file_a && file_b && bytes_a == bytes_b) {
    file_a.read(bytes_a.data(), piece);
    file_b.read(bytes_b.data(), piece);
  }
  return file_a.eof() && file_b.eof() && bytes_a == bytes_b;
}

void move_tree(const std::string& from, const std::string& to) {
  if (rename(from.c_str(), to.c_str()) == 0) return;
  if (errno != EXDEV) throw Failure{errno};
  fs::remove(to);
  if (is_directory(fs::symlink_status(from))) {
    fs::create_directory(to, from);
    for (const auto& item : fs::directory_iterator(from)) move_tree(item.path(), to / item.path().filename());
  } else {
    copy_with_status(from, to, Content::kept);
  }
  fs::remove(from);
}

}  // namespace repro::overlay
