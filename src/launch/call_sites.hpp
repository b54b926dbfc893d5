// Turns the addresses of common/callers.hpp into lines of the program, with binutils' addr2line. That happens here, so
// that no reader of debug information is loaded into the user's process.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace repro::launch {

struct CallSite {
  std::string file;  // empty where the program has no debug information
  std::int64_t line = 0;
  std::string function;

  /// "train.cpp:12: loss.backward();", or else the function.
  [[nodiscard]] std::string shown() const;
};

/// For each of these, the calls in the program's own code, from the innermost on.
std::map<std::string, std::vector<CallSite>> find_call_sites(const std::set<std::string>& callers,
                                                             const std::vector<std::string>& binaries);

/// As a report shows it. Empty where it cannot be read.
std::string text_of_line(const std::filesystem::path& file, std::int64_t line);

/// The lines from `first` to `last` that the file has. None of them was blamed, so a text in quotes is hidden unless
/// it is harmless.
std::vector<std::string> lines_between(const std::filesystem::path& file, std::int64_t first, std::int64_t last);

}  // namespace repro::launch
