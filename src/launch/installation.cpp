#include "launch/installation.hpp"

#include <fmt/format.h>

#include "common/system.hpp"
#include "repro/error.hpp"

namespace repro::launch {

namespace {

std::filesystem::path from_program(const char* relative) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / relative).lexically_normal();
}

/// What was built from other sources does not fit this core, whatever version number they had.
std::size_t hash_of_sources() {
  std::size_t sum = 0;
  std::error_code ignored;
  for (const auto& item : std::filesystem::recursive_directory_iterator(support_folder() / "source", ignored)) {
    if (item.is_regular_file(ignored)) sum += std::hash<std::string>()(read_file(item.path()));
  }
  return sum;
}

}  // namespace

std::filesystem::path support_folder() { return from_program(REPRO_SUPPORT_FOLDER); }

std::filesystem::path python_package() { return from_program(REPRO_PACKAGE_FOLDER); }

std::filesystem::path core_library() { return support_folder() / "librepro_core-" REPRO_VERSION ".so"; }

std::filesystem::path cmake_prefix() {
  const auto prefix = std::filesystem::canonical(from_program(".."));
  if (!exists(support_folder().parent_path() / "cmake/repro/repro-config.cmake"))
    throw Error(
        fmt::format("{} has no CMake package. If it is a build folder, run `cmake --install` first.", prefix.string()));
  return prefix;
}

std::filesystem::path cache_folder() {
  static const auto build = fmt::format("{}-{:016x}", REPRO_VERSION, hash_of_sources());
  const auto given = environment_variable("XDG_CACHE_HOME");
  return std::filesystem::path(given.empty() ? environment_variable("HOME") + "/.cache" : given) / "repro-audit" /
         build;
}

}  // namespace repro::launch
