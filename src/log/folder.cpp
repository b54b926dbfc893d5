#include "log/folder.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "common/system.hpp"
#include "digest/digest.hpp"

namespace repro::log {

std::string LaunchFolder::note_prefix(Note note) const {
  return fmt::format("{}-{}-", note == Note::gap ? "gap" : note == Note::hint ? "hint" : "aside", launch);
}

void LaunchFolder::leave(Note note, std::string_view text) const noexcept {
  try {
    // Named by its content, so that a thousand processes with one problem leave one note.
    write_file_atomically(path / fmt::format("{}{:016x}.txt", note_prefix(note), digest::hash_text(text)), text);
  } catch (const std::exception&) {
    if (note == Note::gap) unlink(whole_marker().c_str());
  }
}

std::filesystem::path parts_folder(const std::filesystem::path& output) { return output.string() + ".parts"; }

}  // namespace repro::log
