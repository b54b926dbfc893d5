#include "overlay/saves.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/system.hpp"
#include "common/text.hpp"
#include "overlay/paths.hpp"

namespace repro::overlay {

// A thread that saves beside the training shows the end of one save only by writing nothing more.
constexpr std::chrono::seconds pause_between_saves{1};

void Account::write(const RunFolder& folder) const {
  const nlohmann::json all{announced_saves, writes, epoch_ends, steps, kept_save.value_or(0), loaded};
  write_file_atomically(folder.account(), all.dump());
}

Account Account::read(const RunFolder& folder) {
  const auto all = nlohmann::json::parse(read_file(folder.account()), nullptr, /*allow_exceptions=*/false);
  if (all.is_discarded()) return {};
  Account account{all[0], all[1], all[2], all[3], std::nullopt, all[5]};
  if (all[4] != 0) account.kept_save = all[4].get<std::int64_t>();
  return account;
}

FileKind Saves::kind_of(std::string_view file) const {
  std::string path(file.substr(folder_.size()));
  std::erase_if(path, is_digit);
  return std::hash<std::string>()(path);
}

// A folder may have been renamed into place as a whole.
void Saves::read_inherited(const std::string& file) {
  if (account.steps > 0) return;
  for (std::string_view path = file; path.size() > folder_.size(); path = parent_of(path))
    account.loaded.insert(kind_of(path));
}

bool Saves::is_being_written() const {
  if (written_beside_.empty()) return false;
  const auto open = open_files_();
  return std::ranges::any_of(written_beside_, [&](const std::string& file) { return open.contains(file); });
}

void Saves::trains(pid_t thread, std::int64_t steps) {
  steps_of_[thread] = steps;
  account.steps = std::max(account.steps, steps + 1);
  if (std::exchange(has_new_loader_, false)) account.epoch_ends.insert(steps);
  if (!wanted_ || !save_ || steps < *save_) return;
  if (!is_stale_) {
    if (last_write_beside_ && Clock::now() - *last_write_beside_ > pause_between_saves) wanted_.reset();
    return;
  }
  is_unfinished_ = is_being_written();
  // The open file may be a log, which is never closed. So the files are taken once in any case.
  if (is_unfinished_ && account.kept_save == save_) return;
  keep_();
  account.kept_save = save_;
  is_stale_ = is_unfinished_;
}

void Saves::begin_save(pid_t thread) {
  const bool is_beside = !steps_of_.contains(thread);
  if (!wanted_ || account.steps < wanted_->step || save_ == account.steps || (save_ && is_beside)) return;
  if (account.kept_save && !is_unfinished_) {
    wanted_.reset();
    return;
  }
  if (save_) written_beside_.clear();
  save_ = account.steps;
  last_write_beside_ = is_beside ? std::optional(Clock::now()) : std::nullopt;
  is_stale_ = true;
}

void Saves::saves(pid_t thread) {
  account.announced_saves.insert(account.steps);
  if (wanted_ && wanted_->is_announced) begin_save(thread);
}

void Saves::wrote(pid_t thread, const std::string& file) {
  account.writes[kind_of(file)].insert(account.steps);
  if (!wanted_ || account.steps < wanted_->step) return;
  const auto trainer = steps_of_.find(thread);
  const bool is_beside = trainer == steps_of_.end();
  const bool has_gone_on = !is_beside && save_ && trainer->second >= *save_;
  if (!wanted_->is_announced && (!save_ || has_gone_on)) begin_save(thread);
  if (is_beside) written_beside_.push_back(file);
  if (is_beside && last_write_beside_) last_write_beside_ = Clock::now();
  is_stale_ = is_stale_ || !has_gone_on;
}

}  // namespace repro::overlay
