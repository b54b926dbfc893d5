#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

namespace repro::overlay {

/// The folders that tools share between runs. What a run adds to them is real, so that the next one need not download
/// or compile it again. A file that was there before is protected like any other.
class Caches {
 public:
  /// As the environment names them.
  Caches();

  /// Whether the run may really make this file or folder.
  [[nodiscard]] bool take(const std::string& path, bool is_folder) const;
  /// Whether it is in a cache, and another process has made it since this run began.
  [[nodiscard]] bool have_just_got(const std::string& path) const;
  /// Some programs keep their checkpoints among the downloads.
  void close_downloads() { downloads_.clear(); }

 private:
  std::vector<std::string> downloads_;
  std::vector<std::string> compiled_;
  std::timespec began_{};
};

/// Memory that processes share has a name there, and must not be moved to a disk.
inline constexpr const char* shared_memory = "/dev/shm";

}  // namespace repro::overlay
