#pragma once

#include <chrono>
#include <filesystem>
#include <string_view>

#include "log/segment.hpp"

namespace repro::tools {

/// Whether standard output is a terminal that wants colour.
bool use_colour();

/// Writes to the file, or with none to standard output. Throws where that fails.
void emit(std::string_view text, const std::filesystem::path& file = {});

/// Appears on a terminal once work has gone on for a while, and leaves no trace.
class ProgressBar {
 public:
  ProgressBar() = default;
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  log::Progress callback();
  void clear();

 private:
  void show(std::string_view task, double fraction);

  std::optional<std::chrono::steady_clock::time_point> next_;
  bool visible_ = false;
};

}  // namespace repro::tools
