#include "libtorch/attach/streams.hpp"

#include <algorithm>

#include "common/system.hpp"
#include "libtorch/adapter/update_finder.hpp"

namespace repro::attach {
namespace {

/// A log that exists has its name and its options already.
bool can_take_recorder(ForwardFinder& finder, const std::string& role, const record::Options& options) {
  const bool asks_for_nothing = role.empty() && options.as_facts() == record::Options().as_facts();
  return !finder.has_had_recorder() && (asks_for_nothing || !finder.adapter().writer().is_open());
}

}  // namespace

void Streams::follow_fork() {
  if (all_.empty() || !all_.front()->adapter().writer().inherited()) return;
  of_threads_.clear();
  background_ = nullptr;
  all_.clear();
}

ForwardFinder& Streams::add(std::string role) {
  record::Setup setup;
  setup.takes_operators = role.empty();
  setup.role = std::move(role);
  setup.method = "attached";
  setup.wrapper = wrapper_;
  setup.sees_whole_run = true;
  setup.writes_log = wrapper_.has_value();
  auto& finder = *all_.emplace_back(std::make_shared<ForwardFinder>(*catalog_, std::move(setup)));
  for (const auto& listener : listeners_) finder.adapter().training().listen(listener);
  return finder;
}

ForwardFinder* Streams::own_if_any() const {
  const auto found = of_threads_.find(std::this_thread::get_id());
  return found == of_threads_.end() ? nullptr : found->second;
}

bool Streams::is_only_playing(const libtorch::Operator& call) {
  thread_local const bool is_main = is_main_thread();
  thread_local bool is_playing = false;  // with the last model that it has run
  if (is_main || own_if_any()) return false;
  const auto is_own = [](const auto& item) { return item.second->made_by == std::this_thread::get_id(); };
  if (std::ranges::any_of(catalog_->optimizers(), is_own)) return false;
  for (const auto& input : call.inputs) {
    libtorch::for_each_tensor(input, [&](const at::Tensor& tensor) {
      if (const auto root = catalog_->root_of(libtorch::base_of(tensor))) is_playing = !root->is_training();
    });
  }
  return is_playing;
}

bool Streams::is_in_doubt() const { return all_.size() != 1 || !own_if_any(); }

void Streams::note_training() {
  const auto has_begun = [](const auto& it) { return it->adapter().writer().begun(); };
  if (std::ranges::count_if(all_, has_begun) > 1) std::ranges::for_each(all_, &ForwardFinder::share_the_process);
}

ForwardFinder& Streams::own(std::span<const at::Tensor> weights) {
  follow_fork();
  const auto thread = std::this_thread::get_id();
  for (const auto& finder : all_) {
    if (std::ranges::any_of(weights, [&](const at::Tensor& it) { return finder->adapter().is_recorded(it); }))
      return *(of_threads_[thread] = finder.get());
  }
  if (auto* finder = own_if_any()) return *finder;
  if (!weights.empty() || is_main_thread()) return *(of_threads_[thread] = &add(""));
  if (!background_) background_ = &add(std::string(log::background_role));
  return *background_;
}

ForwardFinder& Streams::own_in_step() {
  follow_fork();
  if (auto* finder = own_if_any()) return *finder;
  for (const auto& finder : all_) {
    if (finder->adapter().training().passes().is_in_step()) return *finder;
  }
  return *(of_threads_[std::this_thread::get_id()] = &add(""));
}

std::shared_ptr<ForwardFinder> Streams::for_recorder(const std::string& role, const record::Options& options) {
  follow_fork();
  auto* finder = own_if_any();
  if (finder && !can_take_recorder(*finder, role, options)) {
    // Its models may go on in the new stream.
    if (!finder->adapter().updates) end(*finder);
    finder = nullptr;
  }
  if (!finder) finder = of_threads_[std::this_thread::get_id()] = &add("");
  finder->adapter().writer().suggest_role(role);
  finder->adapter().writer().set_options(options);
  return *std::ranges::find(all_, finder, &std::shared_ptr<ForwardFinder>::get);
}

void Streams::enter(const std::shared_ptr<ForwardFinder>& finder) {
  follow_fork();
  if (auto& adapter = finder->adapter(); adapter.writer().inherited()) {
    adapter.training().restart();
    if (adapter.updates) adapter.updates->restart();
    adapter.attempt([&] { finder->add_recorder(); });
    all_.push_back(finder);
  }
  of_threads_[std::this_thread::get_id()] = finder.get();
}

void Streams::end(ForwardFinder& finder) {
  finder.finish(/*ok=*/true);
  std::erase_if(of_threads_, [&](const auto& item) { return item.second == &finder; });
  std::erase_if(all_, [&](const auto& it) { return it.get() == &finder; });
}

void Streams::end(bool ok) {
  follow_fork();
  for (const auto& finder : all_) finder->finish(ok);
  of_threads_.clear();
  background_ = nullptr;
  all_.clear();
}

}  // namespace repro::attach
