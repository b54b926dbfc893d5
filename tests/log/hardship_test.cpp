// Recording where the machine or the user gets in the way.
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "support/testing.hpp"

namespace repro::test {

TEST_CASE("Ctrl-C, SIGTERM and a killed wrapper lose no completed step") {
  const Scratch scratch;
  std::mt19937 random(5);
  for (int trial = 0; trial < 18; ++trial) {
    const int signal = std::array{SIGINT, SIGTERM, SIGKILL}.at(trial % 3);
    const auto log = "run " + std::to_string(trial) + " 重み.h5";
    Process wrapper(
        {"env", "--default-signal", REPRO_TOOL, "record", "-o", log, "--", REPRO_COUNTER, "unused", "1000000"});
    REQUIRE(wrapper.wait_for_output("1\n"));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    kill(signal == SIGINT ? -wrapper.id() : wrapper.id(), signal);
    const auto result = wrapper.finish();
    CAPTURE(trial);
    CHECK(result.signal == signal);
    CHECK(steps_in(log) >= std::ssize(lines_of(result.out)));
    CHECK(diff(log, log).verdict == Verdict::inconclusive);
  }
}

TEST_CASE("a kill during a pack or an update of a baseline leaves the old log or the new one, whole") {
  const Scratch scratch;
  REQUIRE(run({REPRO_COUNTER, "long.h5", "3000"}).status == 0);
  const auto command = GENERATE(Names{REPRO_TOOL, "pack", "--force", "-o", "kept.h5", "long.h5"},
                                Names{REPRO_TOOL, "check", "--update", "--baseline", "kept.h5", "--", "sh", "-c",
                                      "exec \"$0\" unused 3000 >/dev/null", REPRO_COUNTER});
  const auto is_writing = [] {
    return std::ranges::any_of(fs::directory_iterator("."),
                               [](const auto& item) { return item.path().extension() == ".tmp"; });
  };
  std::mt19937 random(6);
  for (int trial = 0; trial < 6; ++trial) {
    shell("rm -f .*.tmp");
    const auto old = read_file(MadeRun{}.write("kept.h5"));
    Process writer(command);
    while (!is_writing() && read_file("kept.h5") == old) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    kill(writer.id(), SIGKILL);
    writer.finish();
    CHECK((read_file("kept.h5") == old || diff("kept.h5", "long.h5").verdict == Verdict::identical));
  }
}

TEST_CASE("in a read-only folder the command never starts, and the message says why") {
  const Scratch scratch;
  fs::create_directory("disk");
  if (shell("unshare -rm mount -t tmpfs none disk").status != 0)
    SKIP("this needs a mount namespace, for a read-only disk");
  const auto result =
      shell("unshare -rm sh -c 'mount -t tmpfs -o ro none disk; repro record -o disk/a.h5 -- echo started'");
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  CHECK_THAT(result.err, ContainsSubstring("disk/a.h5") && ContainsSubstring("Read-only"));
}

TEST_CASE("of two recorders that are given one path, the second is refused and the first unharmed") {
  const Scratch scratch;
  Process first({REPRO_TOOL, "record", "-o", "a.h5", "--", "sh", "-c",
                 "\"$0\" unused 3; while [ ! -e go ]; do sleep 0.01; done", REPRO_COUNTER});
  REQUIRE(first.wait_for_output("3\n"));
  const auto second = shell("repro record -o a.h5 -- echo started; status=$?; touch go; exit $status");
  CHECK(second.status == 2);
  CHECK_THAT(second.out + second.err, ContainsSubstring("still running") && !ContainsSubstring("started"));
  CHECK(first.finish().status == 0);
  CHECK(steps_in("a.h5") == 3);
}

TEST_CASE("a file system without locks or hard links records, packs and compares") {
  const Scratch scratch;
  const auto result = shell("export LD_PRELOAD=" + shell_quoted(REPRO_HOSTILE_SYSTEM) +
                            "; for log in a.h5 b/; do repro record -o $log -- " + shell_quoted(REPRO_COUNTER) +
                            " unused 3; done; repro-diff a.h5 b");
  CHECK(result.status == 0);
  CHECK(result.err.empty());
}

TEST_CASE("no secret from the environment or the arguments reaches a log or a report") {
  const Scratch scratch;
  const auto line = "echo >> count; " + shell_quoted(REPRO_COUNTER) + " unused $(wc -l < count) # --api-key hunter2";
  const auto result = shell("export HF_TOKEN=hunter2; repro record -o live/ -- sh -c " + shell_quoted(line) +
                            " --password=hunter2 https://me:hunter2@host; "
                            "repro check --format junit -- sh -c " +
                            shell_quoted(line) + "; repro explain --format html " + shell_quoted(line) +
                            "; for log in repro-logs/*/*.h5; do repro show --format json $log; done; cat live/*");
  CHECK_THAT(result.out + result.err, ContainsSubstring("--api-key") && !ContainsSubstring("hunter2"));
}

}  // namespace repro::test
