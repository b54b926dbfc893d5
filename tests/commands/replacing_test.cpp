// Nothing is replaced until its replacement exists and holds something.
#include <csignal>

#include "log/run.hpp"
#include "support/testing.hpp"

namespace repro::test {
namespace {

const std::string count_to = shell_quoted(REPRO_COUNTER) + " unused.h5 ";

/// Leaves an earlier run of 6 steps at the output.
std::string recorded_before(const std::string& kind) {
  const std::string output = kind == "folder" ? "runs" : kind == "other ending" ? "run.log" : "a.h5";
  REQUIRE(shell("repro record -o first -- " + count_to + "6").status == 0);
  if (kind == "folder" || kind == "killed") {
    fs::rename("first", kind == "folder" ? output : output + ".parts");
  } else {
    REQUIRE(shell("repro pack -o " + output + " first && rm -r first").status == 0);
  }
  return output;
}

std::string all_files() { return shell("find . -type f | sort | xargs cksum; find . -type d | sort").out; }

}  // namespace

TEST_CASE("force replaces a recording only with one that has a step") {
  const Scratch scratch;
  const auto output = recorded_before(GENERATE("file", "other ending", "folder", "killed"));
  const auto before = all_files();
  for (const auto& [command, status] : {std::pair<std::string, int>{"./no-such-program", 127},
                                        {"sh -c 'exit 3'", 3},
                                        {"true", 2},
                                        {count_to + "0", 2}}) {
    const auto result = shell(join({"repro record --force -o", output, "--", command}, " "));
    CAPTURE(output, command, result.err);
    CHECK(result.status == status);
    CHECK((status == 127 || result.err.find("still holds the earlier run") != std::string::npos));
    CHECK(all_files() == before);
  }
  CHECK(shell("repro record --force -o " + output + " -- " + count_to + "2").status == 0);
  CHECK(log::read_run(output).streams.at(0).segments.size() == 1);
  CHECK(steps_in(output) == 2);
  CHECK(std::distance(fs::directory_iterator("."), {}) == 1);
}

TEST_CASE("a forced recording that is killed before its first step leaves the earlier one whole") {
  const Scratch scratch;
  const auto output = recorded_before(GENERATE("file", "folder", "killed"));
  Process wrapper(
      {REPRO_TOOL, "record", "-f", "-o", output, "--", "sh", "-c", count_to + "0; echo ready; exec sleep 600"});
  REQUIRE(wrapper.wait_for_output("ready"));
  kill(wrapper.id(), SIGKILL);
  wrapper.finish();
  CHECK(outcome(diff(output, output)) == "identical");
  CHECK(steps_in(output) == 6);
}

TEST_CASE("a recording that is still running is not replaced, even before its first step") {
  const Scratch scratch;
  const std::string output = GENERATE("a.h5", "runs");
  const std::string steps_before = GENERATE(as<std::string>(), "true", count_to + "3");
  REQUIRE(shell("mkfifo go").status == 0);
  Process first({REPRO_TOOL, "record", "-f", "-o", output, "--", "sh", "-c",
                 steps_before + "; echo ready; read line <go; " + count_to + "3"});
  REQUIRE(first.wait_for_output("ready"));
  const auto second = record(output, {"touch", "ran"});
  CHECK(second.status == 2);
  CHECK_THAT(second.err, ContainsSubstring("still running"));
  CHECK_FALSE(fs::exists("ran"));
  if (output == "a.h5") CHECK_THROWS_WITH(MadeRun{}.write(output), ContainsSubstring("still running"));
  shell("echo >go");
  CHECK(first.finish().status == 0);
  CHECK(outcome(diff(output, output)) == "identical");
}

TEST_CASE("a log that a Recorder is writing, or is about to replace, is not replaced") {
  const Scratch scratch;
  MadeRun{}.write("other.h5");
  if (GENERATE(false, true)) MadeRun{}.write("a.h5");
  MadeRun{.to = 2,
          .extra =
              [](int, record::Step&) {
                CHECK_THROWS_WITH(MadeRun{}.write("a.h5"), ContainsSubstring("still running"));
                CHECK_THAT(record("a.h5", {"true"}).err, ContainsSubstring("still running"));
                CHECK_THAT(shell("repro pack -f -o a.h5 other.h5").err, ContainsSubstring("still running"));
              }}
      .write("a.h5");
  CHECK(steps_in("a.h5") == 2);
}

TEST_CASE("a Recorder that fails before its first step leaves the earlier log") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  const auto before = all_files();
  MadeRun{.to = 0, .end = GENERATE(MadeRun::End::failed, MadeRun::End::killed)}.write("a.h5");
  CHECK(all_files() == before);
}

TEST_CASE("a run with no steps is not packed over a log") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  record("empty.h5", {"true"});
  CHECK_THAT(shell("repro pack -f -o a.h5 empty.h5").err, ContainsSubstring("has no steps"));
  CHECK(steps_in("a.h5") == 6);
}

TEST_CASE("no command replaces a file that is no log") {
  const Scratch scratch;
  need_h5py();
  MadeRun{}.write("a.h5");
  write_file_atomically("notes.txt", "mine");
  run({REPRO_PYTHON, "-c", "import h5py; h5py.File('data.h5', 'w', libver='latest')['images'] = [1, 2, 3]"});
  const auto before = all_files();
  for (const std::string file : {"data.h5", "notes.txt"}) {
    for (const char* verb : {"record -f -o", "check --update --baseline", "pack -f a.h5 -o"}) {
      const auto result = shell(join({"repro", verb, file, *verb == 'p' ? "" : "-- " + count_to + "2"}, " "));
      CHECK(result.status == 2);
      CHECK_THAT(result.err, ContainsSubstring(file + " exists already, and is no log"));
    }
    CHECK_THROWS_WITH(MadeRun{}.write(file), ContainsSubstring("is no log"));
  }
  CHECK(shell("repro-diff a.h5 a.h5 -o data.h5").status == 2);
  CHECK(all_files() == before);
}

TEST_CASE("an empty file and a log that was cut short can be replaced") {
  const Scratch scratch;
  fs::resize_file(MadeRun{}.write("a.h5"), GENERATE(0, 1000));
  CHECK(record("a.h5", {REPRO_COUNTER, "unused.h5", "2"}).status == 0);
  CHECK(steps_in("a.h5") == 2);
}

}  // namespace repro::test
