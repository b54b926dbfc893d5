#include "commands/commit.hpp"

#include <array>
#include <cstdio>
#include <memory>

#include "common/text.hpp"

namespace repro::commands {

Commit current_commit() {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> git(
      // NOLINTNEXTLINE(bugprone-command-processor): a fixed line
      popen("exec 2>/dev/null </dev/null; exec git --no-optional-locks status --porcelain=v2 --branch "
            "--no-ahead-behind --untracked-files=no",
            "re"),
      pclose);
  constexpr std::string_view id_line = "# branch.oid ";
  Commit commit;
  for (std::array<char, 4096> buffer{}; git && std::fgets(buffer.data(), buffer.size(), git.get());) {
    const auto line = trimmed(buffer.data());
    if (line.starts_with(id_line) && !line.ends_with(')')) commit.id = line.substr(id_line.size());
    commit.is_dirty = commit.is_dirty || !line.starts_with('#');
  }
  return commit;
}

}  // namespace repro::commands
