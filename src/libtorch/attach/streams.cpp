#include "libtorch/attach/streams.hpp"

#include <unistd.h>

#include <algorithm>

namespace repro::attach {
namespace {

bool is_main_thread() { return gettid() == getpid(); }

}  // namespace

void Streams::follow_fork() {
  if (all_.empty() || !all_.front().adapter().writer().inherited()) return;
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
  return all_.emplace_back(*catalog_, std::move(setup));
}

ForwardFinder* Streams::own_if_any() const {
  const auto found = of_threads_.find(std::this_thread::get_id());
  return found == of_threads_.end() ? nullptr : found->second;
}

bool Streams::is_in_doubt() const { return all_.size() != 1 || !own_if_any(); }

void Streams::note_training() {
  const auto has_begun = [](ForwardFinder& it) { return it.adapter().writer().begun(); };
  if (std::ranges::count_if(all_, has_begun) > 1) std::ranges::for_each(all_, &ForwardFinder::share_the_process);
}

ForwardFinder& Streams::own(std::span<const at::Tensor> weights) {
  follow_fork();
  const auto thread = std::this_thread::get_id();
  for (auto& finder : all_) {
    if (std::ranges::any_of(weights, [&](const at::Tensor& it) { return finder.adapter().is_recorded(it); }))
      return *(of_threads_[thread] = &finder);
  }
  if (auto* finder = own_if_any()) return *finder;
  if (!weights.empty() || is_main_thread()) return *(of_threads_[thread] = &add(""));
  return *(background_ = background_ ? background_ : &add(std::string(log::background_role)));
}

ForwardFinder& Streams::own_in_step() {
  follow_fork();
  for (auto& finder : all_) {
    if (!own_if_any() && finder.adapter().training().is_in_step()) return finder;
  }
  if (auto* finder = own_if_any()) return *finder;
  return *(of_threads_[std::this_thread::get_id()] = &add(""));
}

void Streams::end(bool ok, bool is_trial) {
  follow_fork();
  for (auto& finder : all_) {
    if (auto& writer = finder.adapter().writer(); is_trial && writer.steps() == 0) writer.discard();
    finder.finish(ok);
  }
  of_threads_.clear();
  background_ = nullptr;
  all_.clear();
}

}  // namespace repro::attach
