// The files as one run sees them: the user's, with the run's own changes laid over them.
#pragma once

#include <sys/stat.h>

#include <map>
#include <set>
#include <unordered_set>
#include <vector>

#include "overlay/caches.hpp"
#include "overlay/paths.hpp"
#include "overlay/plan.hpp"

namespace repro::overlay {

/// Where a path's file really is. What the run has removed has a writable place with nothing in it.
struct Place {
  std::string real;
  bool is_writable = false;
};

/// What a path leads to, with all links on the way followed.
struct Found {
  std::string path{};
  Place place{};
  struct stat status{};
  bool is_moved = false;  // the kernel would not find it by the program's path

  [[nodiscard]] bool exists() const { return status.st_mode != 0; }
  [[nodiscard]] bool is_folder() const { return S_ISDIR(status.st_mode); }
  [[nodiscard]] bool is_file() const { return S_ISREG(status.st_mode); }
};

/// A path as a thread gives it to the kernel.
struct Asked {
  pid_t thread = 0;
  std::string start{};  // the real folder of a relative path
  std::string text{};
  bool follows = true;  // a link at its end
  bool changes = false;
};

struct Listed {
  std::string name;
  ino_t inode;
  unsigned char type;
};

enum class Content : std::uint8_t { kept, dropped };

/// The methods throw `Failure` where the kernel would refuse the program, and `Error` where we cannot go on.
class View {
 public:
  explicit View(Plan plan);

  // view.cpp

  Found find(const Asked& asked);
  /// The program's path of a real one.
  [[nodiscard]] std::string seen_as(const std::string& real) const;
  [[nodiscard]] bool has_own_listing(const std::string& folder) const;
  [[nodiscard]] std::vector<Listed> list(const std::string& folder) const;
  /// When the run last added to one of the user's folders, or took from it.
  [[nodiscard]] std::optional<timespec> changed_at(const std::string& folder) const;
  /// Whether this real path is among the run's own files.
  [[nodiscard]] bool is_own(const std::string& real) const { return is_within(real, plan_.folder.path.native()); }

  // view_changes.cpp

  /// Returns the real path at which the program may make what is not there yet.
  std::string make_room(const Found& found, bool is_folder);
  /// Returns the real path at which it may change this file or link.
  std::string make_writable(const Found& found, Content content);
  /// Likewise for a folder, in which it makes a file with no name.
  std::string writable_folder(const Found& folder);
  void remove(const Found& found);
  void rename(const Found& from, const Found& to);
  void link(const Found& from, const Found& to, bool follows);

  // view_store.cpp

  /// Whether a kept or inherited folder has this very file too.
  [[nodiscard]] bool is_shared(const Found& found) const { return shared_.contains(id_of(found.status)); }
  /// Keeps the files as they stand. Those that are `open` for writing are copied, and the others linked.
  void keep(const RunFolder& kept, const std::set<std::string>& open);
  void training_begins();
  /// Once all of the run's processes have ended.
  void finish(bool has_succeeded);

 private:
  using FileId = std::pair<dev_t, ino_t>;
  using Places = std::map<std::string, Place, std::less<>>;

  static FileId id_of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

  [[nodiscard]] Place place_of(std::string_view path) const;
  [[nodiscard]] std::pair<Places::const_iterator, Places::const_iterator> beneath(const std::string& folder) const;
  [[nodiscard]] std::string name_of_open(const std::string& real) const;
  void enter(Found& found, std::string_view name, bool is_last);
  std::optional<std::string> target_of(const Found& link, const Asked& asked, bool is_last) const;

  [[nodiscard]] Place own_place(const std::string& path) const { return {files_ + path, true}; }
  [[nodiscard]] Place place_for(const Found& found, bool is_folder) const;
  Place adopted(const Found& found);
  void prepare(const std::string& path, const Place& place) const;
  void check_folder_of(const Found& found);
  void set(const std::string& path, const Place& place);
  void clear(const std::string& path);
  void forget(const std::string& path);
  void move_beneath(const Places& inner, const std::string& from, const std::string& to);

  [[nodiscard]] std::filesystem::path spare_for(const std::string& original) const;
  /// The program's paths of the copies that it has not changed after all.
  [[nodiscard]] std::vector<std::string> idle_copies() const;
  void fill_common_cache();
  void inherit(const RunFolder& earlier);
  void share_tree(const std::filesystem::path& from, const std::filesystem::path& to, const std::set<std::string>& open,
                  const std::set<std::string>& left_out);
  void write_places(const RunFolder& folder, const Places& places) const;

  Plan plan_;
  std::string files_;
  std::vector<std::string> unlisted_;
  Caches caches_;
  Places places_;  // by the program's path, and only where the folder's place does not imply them
  std::map<std::string, std::string, std::less<>> origins_;  // the program's paths of what is moved, by its real ones
  std::map<std::string, timespec, std::less<>> changed_;
  std::unordered_set<std::string> known_folders_;  // real ones, which saves asking at every step of every path
  std::optional<std::filesystem::file_time_type> training_began_;
  std::set<FileId> shared_;
  std::map<std::string, std::string> originals_;  // of the user's files that were copied, by the program's paths
};

}  // namespace repro::overlay
