// When a run saves, and when one of its saves is complete.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "overlay/plan.hpp"

namespace repro::overlay {

using Steps = std::set<std::int64_t>;

/// Stands for a path of the run's own, whatever numbers are in it: step8/model.pt is of the kind of step12/model.pt.
using FileKind = std::size_t;

/// What the guard has seen of a run. Steps are those after which a thing happened.
struct Account {
  Steps announced_saves{};
  std::map<FileKind, Steps> writes{};  // of whole files, which a log's new line is not
  Steps epoch_ends{};
  std::int64_t steps = 0;
  std::optional<std::int64_t> kept_save{};
  std::set<FileKind> loaded{};  // inherited files that it has read before it trained, and their folders

  void write(const RunFolder& folder) const;
  static Account read(const RunFolder& folder);
};

/// A save may be many files, from several ranks or from a thread that goes on beside the training. So it counts as
/// complete once the next backward pass has ended, and no thread that is not that far has written since.
class Saves {
 public:
  /// `keep` takes the files as they stand, in place of those that it took before. `open_files` are those that are
  /// being written.
  Saves(const Plan& plan, std::function<void()> keep, std::function<std::set<std::string>()> open_files)
      : folder_(plan.folder.path), wanted_(plan.keeps), keep_(std::move(keep)), open_files_(std::move(open_files)) {}

  void trains(pid_t thread, std::int64_t steps);
  void saves(pid_t thread);
  void wrote(pid_t thread, const std::string& file);
  void read_inherited(const std::string& file);
  void starts_loader() { has_new_loader_ = true; }
  void evaluates() { has_new_loader_ = false; }

  Account account;

 private:
  using Clock = std::chrono::steady_clock;

  void begin_save(pid_t thread);
  [[nodiscard]] FileKind kind_of(std::string_view file) const;
  [[nodiscard]] bool is_being_written() const;

  std::string folder_;
  std::optional<WantedSave> wanted_;
  std::function<void()> keep_;
  std::function<std::set<std::string>()> open_files_;
  std::map<pid_t, std::int64_t> steps_of_;              // the threads that train
  bool has_new_loader_ = false;                         // and no evaluation has used it
  std::optional<std::int64_t> save_;                    // the one to keep
  std::vector<std::string> written_beside_;             // by threads that do not train, for that save
  std::optional<Clock::time_point> last_write_beside_;  // where such a thread has begun it
  bool is_stale_ = false;                               // what was kept
  bool is_unfinished_ = false;                          // the save, at the last look
};

}  // namespace repro::overlay
