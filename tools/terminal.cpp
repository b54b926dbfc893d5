#include "terminal.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "common/system.hpp"
#include "repro/error.hpp"

namespace repro::tools {
namespace {

constexpr std::chrono::milliseconds quiet_time{400};
constexpr std::chrono::milliseconds frame_time{80};
constexpr std::size_t bar_width = 30;

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && environment_variable("TERM") != "dumb"; }

}  // namespace

bool use_colour() { return is_terminal(STDOUT_FILENO) && environment_variable("NO_COLOR").empty(); }

void emit(std::string_view text, const std::filesystem::path& file) {
  // Not for a link, a pipe or a device, which a new file must not take the place of.
  if (std::error_code ignored; is_regular_file(symlink_status(file, ignored))) {
    write_file_atomically(file, text);
    return;
  }
  std::FILE* stream = file.empty() ? stdout : std::fopen(file.c_str(), "w");
  const bool written =
      stream && std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  const int error = errno;
  if (stream && stream != stdout) std::fclose(stream);
  if (written) return;
  throw Error(fmt::format("cannot write the report to {}: {}. Choose a place that is writable and has space.",
                          file.empty() ? "standard output" : file.string(), error_text(error)));
}

log::Progress ProgressBar::callback() {
  if (!is_terminal(STDERR_FILENO)) return {};
  return [this](std::string_view task, double fraction) { show(task, fraction); };
}

void ProgressBar::show(std::string_view task, double fraction) {
  const auto now = std::chrono::steady_clock::now();
  if (!next_) next_ = now + quiet_time;
  if (now < *next_) return;
  next_ = now + frame_time;
  const auto done = static_cast<std::size_t>(std::clamp(fraction, 0.0, 1.0) * bar_width);
  std::fputs(
      fmt::format("\r\x1b[K{:<10}[{:<{}}] {:3.0f}%", task, std::string(done, '#'), bar_width, 100 * fraction).c_str(),
      stderr);
  visible_ = true;
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace repro::tools
