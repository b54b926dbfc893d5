#include <csignal>

#include "support/testing.hpp"

namespace repro::test {
namespace {

const std::string counter = shell_quoted(REPRO_COUNTER) + " unused.h5 ";

Names wrapped(const std::string& script) { return {REPRO_TOOL, "record", "-o", "a.h5", "--", "bash", "-c", script}; }

}  // namespace

TEST_CASE("arguments, standard streams and the exit status pass through") {
  const Scratch scratch;
  const std::string script = counter + R"(1 >/dev/null; cat; printf '<%s>' "$@"; echo oops >&2; exit 7)";
  const auto result = shell("echo fed | repro record -o a.h5 -- bash -c " + shell_quoted(script) +
                            " name '' 'a b' -- --help -o '[1,2]' ++ '%%' show --force");
  CHECK(result.out == "fed\n<><a b><--><--help><-o><[1,2]><++><%%><show><--force>");
  CHECK(result.err == "oops\n");
  CHECK(result.status == 7);
  CHECK(ids(diff("a.h5", "a.h5").reasons) == Names{"command-failed"});
  CHECK(std::distance(fs::directory_iterator("."), {}) == 1);
}

TEST_CASE("the command inherits ignored signals, the mask and descriptors, and no more") {
  const Scratch scratch;
  const std::string look = "sh -c 'grep -E \"^Sig(Ign|Blk)\" /proc/self/status; ls /proc/$$/fd'";
  const std::string prepare = "trap '' HUP; exec 7</dev/null; ";
  CHECK(shell(prepare + "repro record -o a.h5 -- " + look).out == shell(prepare + look).out);
}

TEST_CASE("a command that a signal ends is packed, and we end by the same signal") {
  const Scratch scratch;
  const int signal = GENERATE(SIGTERM, SIGINT);
  Process wrapper({REPRO_TOOL, "record", "-o", "a.h5", "--", REPRO_COUNTER, "unused.h5", "1000000"});
  REQUIRE(wrapper.wait_for_output("\n20\n"));
  kill(wrapper.id(), signal);
  const auto result = wrapper.finish();
  CHECK(result.signal == signal);
  CHECK(fs::is_regular_file("a.h5"));
  CHECK(steps_in("a.h5") >= std::ssize(lines_of(result.out)));
}

TEST_CASE("a signal reaches the command once, whether it is sent to us or to the group") {
  const Scratch scratch;
  Process wrapper(
      wrapped("n=0; trap 'echo got $((++n))' USR1; trap 'exit $n' USR2; mkfifo idle; exec 3<>idle; "
              "echo ready; while :; do read -t 0.01 -u 3; done"));
  REQUIRE(wrapper.wait_for_output("ready"));
  kill(wrapper.id(), SIGUSR1);
  REQUIRE(wrapper.wait_for_output("got 1"));
  kill(-wrapper.id(), SIGUSR1);
  REQUIRE(wrapper.wait_for_output("got 2"));
  kill(wrapper.id(), SIGUSR2);
  CHECK(wrapper.finish().status == 2);
}

TEST_CASE("a killed wrapper takes the command along, and leaves a folder that every reader takes") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  Process wrapper({REPRO_TOOL, "record", "--force", "-o", "a.h5", "--", REPRO_COUNTER, "unused.h5", "1000000"});
  REQUIRE(wrapper.wait_for_output("\n500\n"));
  REQUIRE(shell("timeout 60 sh -c 'while [ -e a.h5 ]; do sleep 0.01; done'").status == 0);
  kill(wrapper.id(), SIGKILL);
  const auto completed = std::ssize(lines_of(wrapper.finish().out));
  CHECK(completed < 1000000);
  CHECK(steps_in("a.h5") >= completed);
  CHECK(outcome(diff("a.h5", "a.h5.parts")) == "inconclusive");

  CHECK_THAT(run(wrapped("true")).err, ContainsSubstring("a.h5.parts") && ContainsSubstring("--force"));
  CHECK(shell("repro pack -o a.h5 a.h5.parts").status == 0);
  CHECK(steps_in("a.h5") >= completed);
}

TEST_CASE("an existing log is replaced only with force, and only by a command that starts") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  const auto refused = run(wrapped("touch ran"));
  CHECK(refused.status == 2);
  CHECK_THAT(refused.err, ContainsSubstring("a.h5 exists already") && ContainsSubstring("--force"));
  CHECK_FALSE(fs::exists("ran"));

  const auto missing = record("a.h5", {"./no-such-program"});
  CHECK(missing.status == 127);
  CHECK_THAT(missing.err, ContainsSubstring("cannot run ./no-such-program"));
  CHECK(steps_in("a.h5") == 6);
  CHECK(record("a.h5", {REPRO_COUNTER, "unused.h5", "2"}).status == 0);
  CHECK(steps_in("a.h5") == 2);
}

TEST_CASE("a folder gains a segment with each recording, and force clears it of those alone") {
  const Scratch scratch;
  const auto line = "repro record -o deep/job -- " + counter + "3";
  REQUIRE(shell(line + " && " + line).status == 0);
  CHECK(outcome(self_diff("deep/job")) == "identical");
  write_file_atomically("deep/job/launch-notes.txt", "mine");
  record("deep/job", {REPRO_COUNTER, "unused.h5", "2"});
  CHECK(ids(self_diff("deep/job").reasons) == Names{"nothing-compared"});
  CHECK(read_file("deep/job/launch-notes.txt") == "mine");
}

TEST_CASE("an output that cannot be created stops the command from starting") {
  const Scratch scratch;
  const auto result = record("missing/a.h5", {"touch", "ran"});
  CHECK(result.status == 2);
  CHECK_THAT(result.err, ContainsSubstring("missing/a.h5") && ContainsSubstring("No such file"));
  CHECK_FALSE(fs::exists("ran"));
}

TEST_CASE("when nothing was recorded it says so, and why") {
  const Scratch scratch;
  const auto result = record("a.h5", {"true"});
  CHECK(result.status == 0);
  CHECK_THAT(result.err, ContainsSubstring("nothing was recorded") &&
                             (ContainsSubstring("use torch") || ContainsSubstring("built without Python")));
  CHECK(outcome(diff("a.h5", "a.h5")) == "inconclusive");
}

TEST_CASE("a child that cannot create its log rules out identical, though the others agree") {
  const Scratch scratch;
  const auto result = run(wrapped(counter + "3; (ulimit -f 0; exec " + counter + "3 2>/dev/null)"));
  CHECK(result.status == 0);
  CHECK(lines_of(result.out).size() == 6);
  CHECK(ids(diff("a.h5", "a.h5").reasons) == Names{"not-recorded"});
}

TEST_CASE("a removed output folder spares the command") {
  const Scratch scratch;
  const auto result = run(wrapped("rm -r a.h5.parts; " + counter + "3"));
  CHECK(result.status == 0);
  CHECK(result.out == "1\n2\n3\n");
  CHECK_THAT(result.err, ContainsSubstring("was removed while the command ran"));
}

TEST_CASE("a child that outlives the command keeps its log") {
  const Scratch scratch;
  // The child blocks on a full pipe until the reader is let go.
  const auto result = shell(
      "mkfifo go; repro record -o a.h5 -- bash -c " +
      shell_quoted(counter +
                   "20000 | { read; touch started; read <go; cat; } & until [ -e started ]; do sleep 0.01; done") +
      "; echo >go");
  CHECK_THAT(result.err, ContainsSubstring("still training"));
  CHECK(steps_in("a.h5") == 20000);
}

TEST_CASE("ranks are named by their launcher's variable, and no secret reaches the log") {
  const Scratch scratch;
  const auto result = shell("MY_TOKEN=hunter2 OMP_NUM_THREADS=3 repro record -o a.h5 -- bash -c " +
                            shell_quoted("RANK=1 " + counter + "1; RANK=0 " + counter + "1") +
                            " --password hunter2 && repro show a.h5 --format json");
  CHECK(streams_in("a.h5") == Names{"rank0", "rank1"});
  CHECK_THAT(result.out, ContainsSubstring(R"("$OMP_NUM_THREADS": "3")") && !ContainsSubstring("hunter2"));
}

}  // namespace repro::test
