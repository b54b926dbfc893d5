#include <csignal>

#include "support/reports.hpp"

namespace repro::test {
namespace {

/// A command whose runs before the Nth are plain, and that from then on does `later`.
std::string from_run(int number, const std::string& later, const std::string& earlier = "train plain") {
  return "-- sh -c 'run=${REPRO_RUN_DIR%/*}; if [ ${run##*/run} -ge " + std::to_string(number) + " ]; then " + later +
         "; else " + earlier + "; fi'";
}

/// Of the process whose id follows "daemon" in this output.
bool is_alive(const std::string& output) {
  return process_start(std::stoll(output.substr(output.find("daemon ") + sizeof "daemon"))).has_value();
}

}  // namespace

TEST_CASE("check passes a program that repeats itself, and leaves nothing behind") {
  const Scratch scratch;
  auto report =
      report_of("check", "-- sh -c 'cd {run_dir} && test $PWD = $REPRO_RUN_DIR && test -z \"$(ls)\" && train plain'");
  CHECK(report["status"] == 0);
  CHECK(report["verdict"] == "identical");
  CHECK(report["steps_compared"] == 5);
  CHECK(report["runs"] == 2);
  CHECK(std::distance(fs::directory_iterator("."), {}) == 1);
}

TEST_CASE("check fails on one changed bit, in whichever run, keeps the logs and says what to run next") {
  const Scratch scratch;
  auto report = report_of("check", "--runs 9 " + from_run(3, "train plain flip-bit hang"));
  CHECK(report["status"] == 1);
  CHECK(report["first"]["step"] == 3);
  CHECK(steps_in(report["b"].get<std::string>()) == 3);
  CHECK(report["runs"] == 3);
  CHECK_THAT(report["next"][0].get<std::string>(), ContainsSubstring("repro explain"));
  CHECK(fs::exists(fs::path(report["logs"].get<std::string>()) / "report.html"));
}

TEST_CASE("check never passes an incomplete run") {
  const Scratch scratch;
  const auto [command, reason] = GENERATE(table<std::string, std::string>({{"train plain kill", "unfinished"},
                                                                           {"train plain exit-failing", "failed"},
                                                                           {"train plain; exit 1", "command-failed"},
                                                                           {"train plain hang", "timeout"},
                                                                           {"true", "no-steps"}}));
  const int run = GENERATE(1, 2);
  CAPTURE(command, run);
  auto report = report_of("check", (reason == "timeout" ? "--timeout 8 " : "") + from_run(run, command));
  CHECK(report["status"] != 0);
  CHECK_THAT(report["reasons"].dump(),
             ContainsSubstring('"' + (run == 2 && command == "true" ? "resumed-by-itself" : reason) + '"'));
}

TEST_CASE("check --steps ends an endless run cleanly, and does not excuse one that ends sooner") {
  const Scratch scratch;
  auto report = report_of("check", "--steps 7 -- train plain endless");
  CHECK(report["verdict"] == "identical");
  CHECK(report["steps_compared"] == 7);
  CHECK(report["streams"][0]["end_compared"] == true);
  CHECK(report_of("check", "--steps 7 " + from_run(2, "train plain", "train plain endless"))["verdict"] ==
        "inconclusive");
}

TEST_CASE("a baseline is made only from runs that agree, and stops the program at the first step that differs") {
  const Scratch scratch;
  CHECK_THAT(with_fixture("repro check --baseline golden.h5 -- train").err, ContainsSubstring("does not exist"));
  CHECK(with_fixture("repro check --baseline golden.h5 -- train").status == 2);
  CHECK(report_of("check", "--baseline golden.h5 --update --steps 50 -- train plain endless")["status"] == 0);
  const auto golden = read_file("golden.h5");
  CHECK(report_of("check", "--baseline golden.h5 -- train plain endless")["steps_compared"] == 50);
  CHECK(report_of("check", "--baseline golden.h5 --steps 9 -- train plain endless")["status"] == 0);
  CHECK(report_of("check", "--baseline golden.h5 -- train plain")["verdict"] == "inconclusive");

  auto report = report_of("check", "--baseline golden.h5 -- train plain endless flip-bit hang");
  CHECK(report["status"] == 1);
  CHECK(report["changed"] == "code");
  CHECK(report["first"]["step"] == 3);
  CHECK(steps_in(report["b"].get<std::string>()) == 3);

  CHECK(report_of("check", "--baseline golden.h5 --update " + from_run(2, "train plain flip-bit"))["status"] == 1);
  CHECK(read_file("golden.h5") == golden);
  write_file_atomically("notes.txt", "mine");
  CHECK(with_fixture("repro check --baseline notes.txt --update -- train").status == 2);
  CHECK(read_file("notes.txt") == "mine");
}

TEST_CASE("a failure against a baseline tells the machine from a run that never repeats") {
  const Scratch scratch;
  report_of("check", "--baseline golden.h5 --update -- train wide");
  CHECK(report_of("check", "--baseline golden.h5 -- env OMP_NUM_THREADS=1 train wide")["changed"] == "machine");
  report_of("check", "--baseline golden.h5 --update -- train plain");
  CHECK(report_of("check", "--baseline golden.h5 " + from_run(2, "train plain", "train plain flip-bit"))["changed"] ==
        "not-repeatable");
}

TEST_CASE("check --resume passes a resume that rejoins, and neither one that does not nor one that starts anew") {
  const Scratch scratch;
  const auto resuming = [](const std::string& words) {
    return report_of("check",
                     "--resume 'cd {run_dir} && train plain " + words + "' -- sh -c 'cd {run_dir} && train plain'");
  };
  CHECK(resuming("resume")["verdict"] == "identical");
  CHECK(resuming("resume lose-optimizer")["causes"][0]["id"] == "optimizer-not-restored");
  CHECK(report_of("check", "--steps 9 --resume 'train plain resume' -- train plain endless")["reasons"][0]["id"] ==
        "lengths");
  CHECK(resuming("")["reasons"][0]["id"] == "not-resumed");
}

TEST_CASE("a script that resumes by itself passes, unless its runs share their files") {
  const Scratch scratch;
  const std::string line = "'if [ -e model.pt ]; then train plain resume; else train plain; fi'";
  const auto [verb, arguments] = GENERATE_COPY(table<std::string, std::string>(
      {{"check", "-- sh -c " + line}, {"explain", line}, {"explain", line + " 'X=1; '" + line}}));
  CHECK(report_of(verb, arguments)["verdict"] == "identical");
  auto report = report_of(verb, "--in-place " + arguments);
  CHECK(report["status"] == 2);
  CHECK(report["reasons"][0]["id"] == "resumed-by-itself");
}

TEST_CASE("check --vary lists what a run is sensitive to, even where the program sets it itself") {
  const Scratch scratch;
  auto report = report_of("check", "--vary -- train wide one-thread");
  CHECK(report["status"] == 0);
  std::map<std::string, std::string> verdicts;
  for (const auto& row : report["variations"]) verdicts[row["cause"]] = row["verdict"];
  CHECK(verdicts["thread-count"] == "diverged");
  CHECK(verdicts["kernel-choice"] == "identical");
  CHECK(verdicts["initial-state"] == "identical");
  CHECK(verdicts.contains("cpu-dispatch"));
}

TEST_CASE("no process outlives a check, even one that leaves its session and ignores SIGTERM") {
  const Scratch scratch;
  const std::string daemon =
      R"(setsid sh -c 'trap \"\" TERM; echo \$\$ > daemon; exec sleep 600' & while [ ! -s daemon ]; do sleep 0.01; done; )"
      R"(echo daemon \$(cat daemon))";
  CHECK(!is_alive(with_fixture("repro check -- sh -c \"" + daemon + "\"").err));

  const int signal = GENERATE(SIGINT, SIGKILL);
  Process check(
      {"bash", "-c",
       "exec " + shell_quoted(REPRO_TOOL) + " check -- sh -c \"" + daemon + "; echo started; sleep 600\" 2>&1"});
  REQUIRE(check.wait_for_output("started"));
  kill(check.id(), signal);
  const auto result = check.finish();
  CHECK(result.status != 0);
  CHECK(!is_alive(result.out));
}

}  // namespace repro::test
