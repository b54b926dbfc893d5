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
  const auto within = [](const char* variable, const fs::path& otherwise) {
    return environment_variable(variable).empty() ? otherwise : fs::path(environment_variable(variable));
  };
  const auto cache = within("XDG_CACHE_HOME", home / ".cache");
  add_cache(common_, cache);
  add_cache(common_, home / ".cache");
  const auto hugging_face = within("HF_HOME", cache / "huggingface");
  for (const auto& folder :
       {within("HF_HUB_CACHE", hugging_face / "hub"), within("HF_DATASETS_CACHE", hugging_face / "datasets"),
        hugging_face / "xet", within("TORCH_HOME", cache / "torch") / "hub",
        within("TORCH_EXTENSIONS_DIR", cache / "torch_extensions"), within("TRITON_CACHE_DIR", home / ".triton"),
        within("CUDA_CACHE_PATH", home / ".nv"), within("TORCHINDUCTOR_CACHE_DIR", {}),
        within("PYTHONPYCACHEPREFIX", {})})
    add_cache(of_tools_, folder);
}

bool Caches::take(const std::string& path, bool is_folder) const {
  if (parent_of(path) == shared_memory) return !is_folder;
  const auto folders = is_folder ? path + "/" : std::string(parent_of(path)) + "/";
  if (folders.ends_with("/__pycache__/") || folders.find("/torchinductor_") != std::string::npos) return true;
  const auto leads_to = [&](const std::string& cache) { return is_folder && is_within(cache, path); };
  return holds(of_tools_, path) || std::ranges::any_of(of_tools_, leads_to);
}

bool Caches::is_in_common_cache(const std::string& path) const { return holds(common_, path); }

bool Caches::have_just_got(const std::string& path) const {
  struct statx status{};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_BTIME, &status) != 0) return false;
  const auto& born = status.stx_btime;
  const bool is_new =
      (status.stx_mask & STATX_BTIME) != 0 && std::pair<std::int64_t, std::int64_t>(born.tv_sec, born.tv_nsec) >
                                                  std::pair<std::int64_t, std::int64_t>(began_.tv_sec, began_.tv_nsec);
  return is_new && parent_of(path) != shared_memory && take(S_ISDIR(status.stx_mode) ? path + "/any" : path, false);
}

}  // namespace repro::overlay
