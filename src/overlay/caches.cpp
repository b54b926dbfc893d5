#include "overlay/caches.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "common/system.hpp"
#include "overlay/paths.hpp"

namespace repro::overlay {
namespace {

namespace fs = std::filesystem;

/// One that holds the working folder is the user's own, whatever it is called.
void add_cache(std::vector<std::string>& caches, const fs::path& folder) {
  std::error_code error;
  const auto path = weakly_canonical(folder, error).string();
  if (!error && folder.is_absolute() && !is_within(fs::current_path().string(), path)) caches.push_back(path);
}

bool holds(const std::vector<std::string>& caches, const std::string& path) {
  return std::ranges::any_of(caches, [&](const std::string& cache) { return is_within(path, cache); });
}

}  // namespace

Caches::Caches() {
  std::timespec_get(&began_, TIME_UTC);
  const fs::path home = environment_variable("HOME");
  for (const auto& cache : {home / ".cache", fs::path(environment_variable("XDG_CACHE_HOME"))}) {
    add_cache(downloads_, cache);
    // These are often links to a larger disk.
    add_cache(downloads_, cache / "huggingface");
    add_cache(downloads_, cache / "torch");
    add_cache(compiled_, cache / "torch_extensions");
  }
  for (const char* name : {"HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME"})
    add_cache(downloads_, environment_variable(name));
  for (const char* name : {".triton", ".nv"}) add_cache(compiled_, home / name);
  for (const char* name : {"TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH",
                           "PYTHONPYCACHEPREFIX"})
    add_cache(compiled_, environment_variable(name));
}

bool Caches::take(const std::string& path, bool is_folder) const {
  if (parent_of(path) == shared_memory) return !is_folder;
  const auto folders = is_folder ? path + "/" : std::string(parent_of(path)) + "/";
  const bool is_compiled = folders.ends_with("/__pycache__/") || folders.find("/torchinductor_") != std::string::npos;
  return is_compiled || holds(compiled_, path) || holds(downloads_, path);
}

bool Caches::have_just_got(const std::string& path) const {
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_BTIME, &status) != 0) return false;
  const auto& born = status.stx_btime;
  const bool is_new =
      (status.stx_mask & STATX_BTIME) != 0 && std::pair<std::int64_t, std::int64_t>(born.tv_sec, born.tv_nsec) >
                                                  std::pair<std::int64_t, std::int64_t>(began_.tv_sec, began_.tv_nsec);
  return is_new && parent_of(path) != shared_memory && take(path, S_ISDIR(status.stx_mode));
}

}  // namespace repro::overlay
