#include "commands/installation.hpp"

#include "common/system.hpp"

namespace repro::commands {

namespace {

std::filesystem::path from_program(const char* relative) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / relative).lexically_normal();
}

}  // namespace

std::filesystem::path support_folder() { return from_program(REPRO_SUPPORT_FOLDER); }

std::filesystem::path python_package() { return from_program(REPRO_PACKAGE_FOLDER); }

std::filesystem::path core_library() { return support_folder() / "librepro_core-" REPRO_VERSION ".so"; }

std::filesystem::path cache_folder() {
  const auto given = environment_variable("XDG_CACHE_HOME");
  return std::filesystem::path(given.empty() ? environment_variable("HOME") + "/.cache" : given) / "repro-audit" /
         REPRO_VERSION;
}

}  // namespace repro::commands
