// Running `repro` on the C++ fixture, and reading its JSON report.
#pragma once

#include <nlohmann/json.hpp>

#include "support/testing.hpp"

namespace repro::test {

/// Runs a line of bash in which `train` is the fixture.
inline Result with_fixture(const std::string& line) {
  if (!fs::exists("train")) fs::create_symlink(REPRO_TRAIN, "train");
  return shell("export PATH=$PWD:$PATH OMP_NUM_THREADS=2; " + line);
}

/// With the exit status under "status". Standard output must hold the report and nothing else.
inline nlohmann::json report_of(const std::string& verb, const std::string& arguments) {
  const auto result = with_fixture("repro " + verb + " --format json " + arguments);
  INFO(result.err);
  REQUIRE(nlohmann::json::accept(result.out));
  auto report = nlohmann::json::parse(result.out);
  report["status"] = result.status;
  return report;
}

}  // namespace repro::test
