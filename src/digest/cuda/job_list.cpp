#include "digest/cuda/job_list.hpp"

#include <algorithm>
#include <utility>

namespace repro::digest::cuda {

bool JobList::take_kept(std::uintptr_t address, std::uint64_t form) {
  if (form == 0 || address == 0 || tensor_count_ == tensors_.size()) return false;
  auto& kept = tensors_[tensor_count_];
  // The grain of a job follows from how its address is aligned.
  if (kept.form != form || (kept.address ^ address) % sizeof(std::uint64_t) != 0) return false;
  if (std::exchange(kept.address, address) != address) jobs_[job_count_].layout.address = address;
  ++job_count_;
  return true;
}

std::optional<std::size_t> JobList::add(const void* data, const DType& dtype, Shape shape, Shape strides,
                                        const Extras& extras, std::uint64_t form) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (take_kept(address, form)) return tensor_count_++;
  planned_.clear();
  auto plan = plan_tensor(data, dtype, shape, strides, extras, job_count_, planned_);
  if (!plan) return std::nullopt;
  // What follows stays valid only while its jobs keep their places.
  if (tensor_count_ == tensors_.size() || tensors_[tensor_count_].plan.jobs() != planned_.size()) {
    tensors_.resize(tensor_count_ + 1);
    jobs_.resize(job_count_ + planned_.size());
  }
  tensors_[tensor_count_] = {planned_.size() == 1 ? form : 0, address, std::move(*plan)};
  std::ranges::copy(planned_, jobs_.begin() + job_count_);
  job_count_ += planned_.size();
  return tensor_count_++;
}

std::vector<Summary> JobList::read(const Result* results) const {
  std::vector<Summary> summaries;
  summaries.reserve(tensor_count_);
  for (const auto& tensor : std::span(tensors_).first(tensor_count_))
    summaries.push_back(read_summary(tensor.plan, results));
  return summaries;
}

JobList SpareLists::take() {
  const std::scoped_lock lock(mutex_);
  return count_ == 0 ? JobList() : std::move(lists_[--count_]);
}

void SpareLists::give_back(JobList list) noexcept {
  list.rewind();
  const std::scoped_lock lock(mutex_);
  if (count_ < lists_.size()) lists_[count_++] = std::move(list);
}

}  // namespace repro::digest::cuda
