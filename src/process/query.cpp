#include "process/query.hpp"

#include <array>
#include <cstdio>
#include <memory>

#include "common/text.hpp"

namespace repro::process {

std::vector<std::string> lines_printed_by(const std::string& line) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> shell(
      // NOLINTNEXTLINE(bugprone-command-processor): callers quote what is not their own
      popen(("exec 2>/dev/null </dev/null; " + line).c_str(), "re"), pclose);
  std::string text;
  for (std::array<char, 4096> buffer{}; shell && std::fgets(buffer.data(), buffer.size(), shell.get());)
    text += buffer.data();
  return split(trimmed(text), '\n');
}

}  // namespace repro::process
