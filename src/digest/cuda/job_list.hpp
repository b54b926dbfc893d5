// The jobs of a batch. Training has the same tensors in the same order at every step, so a list is used again and
// again, and only what has changed is written.
#pragma once

#include <array>
#include <mutex>
#include <span>
#include <vector>

#include "digest/cuda/plan.hpp"

namespace repro::digest::cuda {

class JobList {
 public:
  /// As `DeviceBatch::add`.
  std::optional<std::size_t> add(const void* data, const DType& dtype, Shape shape, Shape strides, const Extras& extras,
                                 std::uint64_t form);
  /// Of the tensors that have been added since `rewind`.
  [[nodiscard]] std::span<const Job> jobs() const { return std::span(jobs_).first(job_count_); }
  [[nodiscard]] std::vector<Summary> read(const Result* results) const;
  void rewind() { tensor_count_ = job_count_ = 0; }

 private:
  struct Listed {
    std::uint64_t form = 0;
    std::uintptr_t address = 0;
    Plan plan;
  };

  /// Whether the next job of the list is this tensor's, once it has the address.
  bool take_kept(std::uintptr_t address, std::uint64_t form);

  // Past the counts lies what the batches before had there.
  std::vector<Listed> tensors_;
  std::vector<Job> jobs_;
  std::vector<Job> planned_;
  std::size_t tensor_count_ = 0;
  std::uint32_t job_count_ = 0;
};

/// The lists of a device that no batch is using.
class SpareLists {
 public:
  JobList take();
  void give_back(JobList list) noexcept;

 private:
  std::mutex mutex_;
  std::array<JobList, 2> lists_;  // one step is added to while the one before it is awaited
  std::size_t count_ = 0;
};

}  // namespace repro::digest::cuda
