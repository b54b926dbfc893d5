#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace repro {

/// The variable's value; empty where it is not set.
std::string environment_variable(const char* name);

/// The whole file; empty where it cannot be read.
std::string read_file(const std::filesystem::path& path);

/// Its first bytes.
std::string read_file(const std::filesystem::path& path, std::size_t most);

/// Replaces the file, or leaves it as it was and throws.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

/// Gives `from` the name `to`. Unless `overwrite` is set, returns false where that name is taken.
bool move_into_place(const std::filesystem::path& from, const std::filesystem::path& to, bool overwrite);

/// Moves a new descriptor out of the way of a standard stream that the program has closed, and may still write to.
int above_standard_streams(int descriptor);

/// A name beside `path` that no other process will choose.
std::filesystem::path temporary_beside(const std::filesystem::path& path);

/// Writes all of `data` at `offset`. Returns 0 or the error number, and never raises SIGXFSZ.
int write_at(int descriptor, const void* data, std::size_t size, std::uint64_t offset) noexcept;

std::string error_text(int error_number);

/// Sixteen hexadecimal digits from the kernel, so that no generator of the program is touched.
std::string random_id();

std::string host_name();

bool is_main_thread();

/// When a living process started, in ticks since boot. With its id, this names it for good.
std::optional<std::int64_t> process_start(std::int64_t process_id);

/// Prints "repro: MESSAGE" on standard error, past the program's own buffers, and never raises a signal.
void warn(std::string_view message) noexcept;

}  // namespace repro
