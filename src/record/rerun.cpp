#include "record/rerun.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "common/system.hpp"
#include "common/text.hpp"
#include "digest/mix.hpp"

namespace repro::record {

std::optional<std::string> imposed(std::string_view setting) {
  for (const auto& part : split(environment_variable("REPRO_RECORD_IMPOSE"), ',')) {
    if (part.starts_with(std::string(setting) + "=")) return part.substr(setting.size() + 1);
  }
  return std::nullopt;
}

std::uint64_t expectation_of(std::int64_t step, std::uint64_t summary) {
  return digest::fold(summary, static_cast<std::uint64_t>(step));
}

Expectations::Expectations(const log::LaunchFolder& folder) : folder_(folder) {
  const auto bytes = read_file(folder.expected_file());
  expected_.resize(bytes.size() / sizeof(std::uint64_t));
  bytes.copy(reinterpret_cast<char*>(expected_.data()), expected_.size() * sizeof(std::uint64_t));
}

// Summaries can differ in what is not compared. Then the process goes on, and is watched from outside.
void Expectations::check(std::int64_t step, std::uint64_t summary) {
  using namespace std::chrono_literals;
  if (expected_.empty() || std::ranges::binary_search(expected_, expectation_of(step, summary))) return;
  expected_ = {};
  write_file_atomically(folder_.doubt_file(), "");
  const auto give_up = std::chrono::steady_clock::now() + 60s;
  for (std::error_code ignored; exists(folder_.doubt_file(), ignored) && std::chrono::steady_clock::now() < give_up;)
    std::this_thread::sleep_for(5ms);
}

}  // namespace repro::record
