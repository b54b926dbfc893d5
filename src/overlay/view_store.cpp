// The part of the view that hands it on to a later run. The files are linked, and copied only once one of the two
// runs changes them.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "common/system.hpp"
#include "common/text.hpp"
#include "overlay/copying.hpp"
#include "overlay/view.hpp"

namespace repro::overlay {

namespace fs = std::filesystem;

void View::share_tree(const fs::path& from, const fs::path& to, const std::set<std::string>& open,
                      const std::set<std::string>& left_out) {
  fs::create_directories(to);
  for (const auto& item : fs::directory_iterator(from)) {
    const auto& path = item.path();
    const auto twin = to / path.filename();
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0 || left_out.contains(path)) continue;
    if (S_ISDIR(status.st_mode)) {
      share_tree(path, twin, open, left_out);
    } else if (!open.contains(path) && ::link(path.c_str(), twin.c_str()) == 0) {
      shared_.insert(id_of(status));
    } else if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) {
      copy_with_status(path, twin, Content::kept);
    }
  }
  copy_status(from, to);
}

// Each place is two fields: the program's path, and the real one. The run's own are relative to its folder.
void View::write_places(const RunFolder& folder, const Places& places) const {
  std::string text;
  for (const auto& [path, place] : places) {
    const bool is_every_runs = path.empty() || path == shared_memory || path == plan_.seen_as.native();
    if (is_every_runs || (place.is_writable && place.real == path)) continue;
    const auto real = place.is_writable ? rebased(place.real, plan_.folder.path.native(), ".") : place.real;
    text.append(path).append(1, '\0').append(real).append(1, '\0');
  }
  write_file_atomically(folder.places(), text);
}

void View::inherit(const RunFolder& earlier) {
  share_tree(earlier.path, plan_.folder.path, {}, {});
  const auto fields = split(read_file(earlier.places()), '\0');
  for (std::size_t i = 0; i + 1 < fields.size(); i += 2) {
    const auto& path = fields[i];
    const auto& real = fields[i + 1];
    const bool is_the_runs = real.starts_with('.');
    places_[path] = {is_the_runs ? rebased(real, ".", plan_.folder.path.native()) : real, is_the_runs};
    if (!is_the_runs) origins_[real] = path;
  }
}

fs::path View::spare_for(const std::string& original) const {
  struct stat it{};
  require(lstat(original.c_str(), &it));
  return plan_.spares / fmt::format("{}-{}-{}-{}", it.st_dev, it.st_ino, it.st_ctim.tv_sec, it.st_ctim.tv_nsec);
}

std::vector<std::string> View::idle_copies() const {
  std::vector<std::string> idle;
  for (const auto& [path, original] : originals_) {
    if (places_.contains(path) && is_same_file(original, place_of(path).real)) idle.push_back(path);
  }
  return idle;
}

void View::keep(const RunFolder& kept, const std::set<std::string>& open) {
  auto places = places_;
  std::set<std::string> left_out;
  for (const auto& path : idle_copies()) left_out.insert(std::exchange(places[path], {originals_.at(path)}).real);
  fs::remove_all(kept.path);
  shared_.clear();
  share_tree(plan_.folder.path, kept.path, open, left_out);
  write_places(kept, places);
}

// By the clock that stamps the files, which may be a tick behind ours, or be a server's.
void View::training_begins() {
  const auto stamp = plan_.folder.path / ".began";
  write_file_atomically(stamp, "");
  training_began_ = last_write_time(stamp);
  fs::remove(stamp);
}

// What was finished before the training, and has stayed so, is a download. Anything else may be a checkpoint.
void View::fill_common_cache() {
  const auto is_old = [&](const fs::directory_entry& it) {
    return it.is_symlink() || !training_began_ || it.last_write_time() <= *training_began_;
  };
  std::vector<std::string> added;
  std::set<std::string_view> changed_folders;
  for (const auto& [path, place] : places_) {
    if (place.real == path || !caches_.is_in_common_cache(path)) continue;
    const bool is_new =
        place.is_writable && !exists(fs::symlink_status(path)) && is_directory(fs::path(parent_of(path)));
    if (is_new) added.push_back(path);
    // What a new file says may hold only for the run's copy of an old one, as with a database's journal.
    if (!is_new) changed_folders.insert(parent_of(path));
  }
  std::erase_if(added, [&](const std::string& path) { return changed_folders.contains(parent_of(path)); });
  for (const auto& path : added) {
    const fs::directory_entry own(places_.at(path).real);
    const auto [first, end] = beneath(path);
    if (first != end || !exists(own.symlink_status()) || !is_old(own)) continue;
    if (is_directory(own.symlink_status()) && !std::ranges::all_of(fs::recursive_directory_iterator(own), is_old))
      continue;
    const auto arriving = temporary_beside(path);
    move_tree(own.path(), arriving);
    if (renameat2(AT_FDCWD, arriving.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) != 0 &&
        (errno != EINVAL || exists(fs::symlink_status(path)) || ::rename(arriving.c_str(), path.c_str()) != 0))
      fs::remove_all(arriving);
    places_.erase(path);
  }
}

void View::finish(bool has_succeeded) {
  if (training_began_ || has_succeeded) fill_common_cache();
  // A data set is often opened for writing and only read, as by numpy.memmap. One copy of it then serves all runs.
  for (const auto& path : idle_copies()) {
    const auto& original = originals_.at(path);
    const auto copy = std::exchange(places_[path], {original}).real;
    fs::create_directory(plan_.spares, files_);
    if (fs::hard_link_count(copy) == 1) fs::rename(copy, spare_for(original));
    fs::remove(copy);
  }
  // What the run has left in shared memory would be there for the next.
  const auto [first, end] = beneath(shared_memory);
  for (const auto& [path, place] : Places(first, end)) {
    if (place.real != path || !exists(fs::symlink_status(path))) continue;
    places_[path] = own_place(path);
    prepare(path, own_place(path));
    move_tree(path, own_place(path).real);
  }
  write_places(plan_.folder, places_);
}

}  // namespace repro::overlay
