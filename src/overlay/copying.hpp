#pragma once

#include <filesystem>

#include "overlay/view.hpp"

namespace repro::overlay {

/// Makes `to` a file or link like `from`, with its permissions and times. Throws where there is no room.
void copy_with_status(const std::filesystem::path& from, const std::filesystem::path& to, Content content);

/// Gives `to` the owner, permissions and times of `from`.
void copy_status(const std::filesystem::path& from, const std::filesystem::path& to);

/// Whether both are files with the same content, permissions and time of change.
bool is_same_file(const std::string& a, const std::string& b);

/// Renames it, also to another file system: the program may have both on one.
void move_tree(const std::string& from, const std::string& to);

}  // namespace repro::overlay
