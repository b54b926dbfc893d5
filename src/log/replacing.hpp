// What may be replaced: a log that nothing is writing, and no other file.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>

namespace repro::log {

/// Marks a file as in use for as long as this lives, and its process does. It hinders no reader and no writer, and on a
/// file system without locks it does nothing.
class UseMark {
 public:
  explicit UseMark(const std::filesystem::path& file);
  ~UseMark();
  UseMark(const UseMark&) = delete;
  UseMark& operator=(const UseMark&) = delete;

 private:
  int descriptor_;
  pid_t owner_;
};

bool is_in_use(const std::filesystem::path& file);

/// Throws that a recording to `output` is still running.
[[noreturn]] void throw_in_use(const std::filesystem::path& output);

/// Whether there is a file that holds anything.
bool has_content(const std::filesystem::path& path);

/// Throws unless the name is free, or `overwrite` is set and the name is that of an empty file or a log not in use.
void check_replaceable(const std::filesystem::path& path, bool overwrite, std::string_view how_to_force);

}  // namespace repro::log
