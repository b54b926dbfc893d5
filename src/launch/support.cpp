#include "launch/support.hpp"

#include "common/system.hpp"

namespace repro::launch {

std::filesystem::path support_folder() {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path() / REPRO_SUPPORT_FOLDER).lexically_normal();
}

std::filesystem::path core_library() { return support_folder() / "librepro_core-" REPRO_VERSION ".so"; }

std::filesystem::path cache_folder() {
  const auto given = environment_variable("XDG_CACHE_HOME");
  return std::filesystem::path(given.empty() ? environment_variable("HOME") + "/.cache" : given) / "repro-audit" /
         REPRO_VERSION;
}

}  // namespace repro::launch
