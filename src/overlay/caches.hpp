#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

namespace repro::overlay {

/// The folders that tools share between runs, so that the next need not download or compile a thing again. A file that
/// was there before is protected like any other.
class Caches {
 public:
  /// As the environment names them.
  Caches();

  /// Whether the run may really make this file or folder, since only a tool that we know writes there.
  [[nodiscard]] bool take(const std::string& path, bool is_folder) const;
  /// Whether it is such a one, and another process has made it since this run began.
  [[nodiscard]] bool have_just_got(const std::string& path) const;
  /// Whether it is in a cache that any program may use, for its checkpoints too.
  [[nodiscard]] bool is_in_common_cache(const std::string& path) const;

 private:
  std::vector<std::string> of_tools_;
  std::vector<std::string> common_;
  std::timespec began_{};
};

/// Memory that processes share has a name there, and must not be moved to a disk.
inline constexpr const char* shared_memory = "/dev/shm";

}  // namespace repro::overlay
