// Adds each skip to the file that `./dev test` lists at its end.
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <fstream>

#include "common/system.hpp"

namespace {

class SkipListener : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& test) override { name_ = test.name; }

  void assertionEnded(const Catch::AssertionStats& stats) override {
    if (stats.assertionResult.getResultType() != Catch::ResultWas::ExplicitSkip) return;
    std::ofstream(repro::environment_variable("REPRO_SKIPS"), std::ios::app)
        << name_ << ": " << stats.assertionResult.getMessage() << '\n';
  }

 private:
  std::string name_;
};

}  // namespace

CATCH_REGISTER_LISTENER(SkipListener)
