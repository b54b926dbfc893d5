// Running commands so that nothing of them outlives us.
#pragma once

#include <filesystem>

#include "overlay/plan.hpp"
#include "process/child.hpp"

namespace repro::process {

/// It gets no input.
struct Job {
  std::vector<std::string> command;
  Variables variables{};
  std::filesystem::path output{};        // for both its outputs; with none, they go to our standard error
  std::optional<overlay::Plan> files{};  // with none, it changes the real ones
};

/// Of each job that has ended.
using Outcomes = std::vector<std::optional<Outcome>>;

/// Runs the jobs at the same time. `goes_on` is asked every few milliseconds, and stops them with false. However a
/// command or this process ends, every process that the command started is ended too. Throws where we are interrupted,
/// and where the user's files could not have been protected from a job.
std::vector<Outcome> run_jobs(const std::vector<Job>& jobs, const std::function<bool(const Outcomes&)>& goes_on);

}  // namespace repro::process
