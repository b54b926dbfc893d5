// The part of the view that changes it. Nothing here writes to a place that is not writable.
#include <fcntl.h>
#include <unistd.h>

#include "overlay/copying.hpp"
#include "overlay/view.hpp"

namespace repro::overlay {
namespace {

namespace fs = std::filesystem;

bool is_there(const std::string& real) {
  struct stat status{};
  return lstat(real.c_str(), &status) == 0;
}

}  // namespace

/// The run gets no right that the user lacks.
void View::check_folder_of(const Found& found) {
  const std::string folder(parent_of(found.path));
  const auto place = place_of(folder);
  require(access(for_kernel(place.real), W_OK | X_OK));
  if (!place.is_writable) std::timespec_get(&changed_[folder], TIME_UTC);
}

/// For what is to stand at this path, new or in place of what is there.
Place View::place_for(const Found& found, bool is_folder) const {
  if (found.place.is_writable) return found.place;
  const bool is_for_a_cache = found.place.real == found.path && (found.exists() ? caches_.have_just_got(found.path)
                                                                                : caches_.take(found.path, is_folder));
  return is_for_a_cache ? Place{found.path, true} : own_place(found.path);
}

/// Runs that go on at the same time share the locks and half-made files in a cache.
Place View::adopted(const Found& found) {
  auto place = place_for(found, found.is_folder());
  if (place.real != found.place.real) return found.place;
  set(found.path, place);
  return place;
}

/// Makes the folders that lead to a place of the run's own.
void View::prepare(const std::string& path, const Place& place) const {
  if (place.real == own_place(path).real) fs::create_directories(parent_of(place.real));
}

void View::set(const std::string& path, const Place& place) {
  const auto implied = place_of(path);
  if (implied.real != place.real || implied.is_writable != place.is_writable) places_[path] = place;
}

/// Drops all that is known of this path and of those within it.
void View::clear(const std::string& path) {
  const auto [first, end] = beneath(path);
  places_.erase(first, end);
  places_.erase(path);
  changed_.erase(path);
}

/// From now on nothing is there.
void View::forget(const std::string& path) {
  clear(path);
  fs::remove_all(own_place(path).real);
  if (is_there(place_of(path).real)) places_[path] = own_place(path);
}

std::string View::make_room(const Found& found, bool is_folder) {
  if (found.exists()) throw Failure{EEXIST};
  check_folder_of(found);
  const auto place = place_for(found, is_folder);
  if (place_of(parent_of(found.path)).real != parent_of(place.real)) prepare(found.path, place);
  // A real folder that only leads to a cache takes other things too.
  const bool leads_to_a_cache = place.real == found.path && is_folder && !caches_.take(found.path + "/any", false);
  if (!leads_to_a_cache) set(found.path, place);
  return place.real;
}

std::string View::make_writable(const Found& found, Content content) {
  const auto now = adopted(found);
  if (now.is_writable && !is_shared(found)) return now.real;
  const auto place = now.is_writable ? now : own_place(found.path);
  const auto copy = plan_.folder.path / ".copy";
  const bool is_of_the_users = !now.is_writable && content == Content::kept && found.is_file();
  if (is_of_the_users) originals_[found.path] = now.real;
  const bool has_spare = is_of_the_users && ::rename(spare_for(now.real).c_str(), copy.c_str()) == 0;
  if (!has_spare) copy_with_status(now.real, copy, content);
  prepare(found.path, place);
  move_tree(copy, place.real);
  set(found.path, place);
  return place.real;
}

std::string View::writable_folder(const Found& folder) {
  if (folder.place.is_writable || folder.path == shared_memory) return folder.place.real;
  require(access(for_kernel(folder.place.real), W_OK | X_OK));
  return files_;
}

void View::remove(const Found& found) {
  constexpr std::size_t dots = 2;
  if (found.is_folder() && is_within(plan_.workspace.native(), found.path)) throw Failure{EBUSY};
  if (found.is_folder() && list(found.path).size() > dots) throw Failure{ENOTEMPTY};
  check_folder_of(found);
  if (const auto place = adopted(found); place.is_writable) require(::remove(place.real.c_str()));
  if (found.is_folder()) known_folders_.clear();
  forget(found.path);
}

void View::move_beneath(const Places& inner, const std::string& from, const std::string& to) {
  for (const auto& [old_path, old_place] : inner) {
    const auto path = rebased(old_path, from, to);
    const auto place = old_place.is_writable ? own_place(path) : old_place;
    if (!place.is_writable) origins_[place.real] = path;
    if (place.real != old_place.real && is_there(old_place.real)) {
      prepare(path, place);
      move_tree(old_place.real, place.real);
    }
    places_[path] = place;
  }
}

// Of the user's own file or folder, only the name moves. So nothing is copied, however large it is.
void View::rename(const Found& from, const Found& to) {
  if (!from.exists()) throw Failure{ENOENT};
  if (from.path == to.path) return;
  if (is_within(to.path, from.path)) throw Failure{EINVAL};
  if (is_within(plan_.workspace.native(), from.path)) throw Failure{EBUSY};
  if (to.exists() && to.is_folder() != from.is_folder()) throw Failure{to.is_folder() ? EISDIR : ENOTDIR};
  check_folder_of(from);
  check_folder_of(to);
  const auto source = adopted(from);
  const auto target = source.is_writable ? place_for(to, from.is_folder()) : source;
  // A file that really takes another's place does so in one step, for those who watch it from outside the run.
  if (to.exists() && (to.is_folder() || !source.is_writable)) remove(to);

  const auto [first, end] = beneath(from.path);
  Places inner(first, end);
  if (source.is_writable) {
    prepare(to.path, target);
    move_tree(source.real, target.real);
    for (auto& [path, place] : inner) {
      if (is_within(place.real, source.real)) place.real = rebased(place.real, source.real, target.real);
    }
  } else {
    origins_[source.real] = to.path;
  }
  clear(to.path);
  set(to.path, target);
  move_beneath(inner, from.path, to.path);
  if (from.is_folder()) known_folders_.clear();
  forget(from.path);
}

// A real link to one of the user's files would let a write through.
void View::link(const Found& from, const Found& to, bool follows) {
  if (!from.exists()) throw Failure{ENOENT};
  if (from.is_folder()) throw Failure{EPERM};
  const auto source = adopted(from);
  const auto target = make_room(to, /*is_folder=*/false);
  if (!source.is_writable) {
    set(to.path, source);
    return;
  }
  if (linkat(AT_FDCWD, source.real.c_str(), AT_FDCWD, target.c_str(), follows ? AT_SYMLINK_FOLLOW : 0) == 0) return;
  if (errno != EXDEV) throw Failure{errno};
  copy_with_status(source.real, target, Content::kept);
}

}  // namespace repro::overlay
