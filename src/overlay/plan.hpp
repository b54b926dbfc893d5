// What a rerun's overlay is told, and where it keeps things.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace repro::overlay {

/// All that one run has written, or had written at some moment.
struct RunFolder {
  std::filesystem::path path;

  /// What `{run_dir}` stands for.
  [[nodiscard]] std::filesystem::path run_dir() const { return path / "run_dir"; }
  /// What it wrote anywhere else, each file under its whole path.
  [[nodiscard]] std::filesystem::path files() const { return path / "files"; }
  /// Which of the user's files it has replaced, moved or removed.
  [[nodiscard]] std::filesystem::path places() const { return path / ".places"; }
  [[nodiscard]] std::filesystem::path account() const { return path / ".account"; }
  /// Its files as they stood after the save that was asked for.
  [[nodiscard]] RunFolder after_save() const { return {path.string() + "-saved"}; }
};

/// The first save from a step on.
struct WantedSave {
  std::int64_t step = 0;
  bool is_announced = true;  // by the recorder; otherwise any file that is written counts as a save
};

/// Each path is canonical.
struct Plan {
  RunFolder folder;
  std::filesystem::path seen_as;    // the folder's path for the program; that of the first run, in one that inherits
  std::filesystem::path workspace;  // ours, so that writes to it are real
  std::filesystem::path unlisted;   // left out of listings, so that no search for checkpoints finds another run's
  std::filesystem::path spares;     // copies of the user's files that no run has changed
  std::optional<RunFolder> inherits{};
  bool notes_saves = false;
  std::optional<WantedSave> keeps{};
};

}  // namespace repro::overlay
