#include <nlohmann/json.hpp>

#include "support/testing.hpp"

namespace repro::test {

TEST_CASE("repro-diff exits with 0, 1 or 2, and takes its options") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  MadeRun{.nudge = nudge_at(2, "g")}.write("other ü.h5");
  MadeRun{.to = 4}.write("short.h5");
  MadeRun{.from = 2}.write("resumed.h5");
  const auto [line, status] = GENERATE(table<std::string, int>({
      {"repro-diff a.h5 resumed.h5", 0},
      {"repro diff a.h5 'other ü.h5'", 1},
      {"repro-diff --ignore loss,gradient a.h5 'other ü.h5'", 0},
      {"repro-diff a.h5 short.h5", 2},
      {"repro-diff a.h5 short.h5 --common-steps", 0},
      {"repro-diff resumed.h5 a.h5 --offset -2", 0},
      {"repro-diff a.h5 resumed.h5 --offset 1", 1},
      {"repro-diff a.h5 resumed.h5 --stream main:main", 0},
      {"repro-diff a.h5 resumed.h5 >/dev/full", 2},
  }));
  CAPTURE(line);
  CHECK(shell(line).status == status);
}

TEST_CASE("bad usage exits with 2 and one line, on standard error") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  const std::string line = GENERATE(
      "repro", "repro frobnicate", "repro-diff", "repro-diff a.h5 none.h5", "repro-diff a.h5 a.h5 --format xml",
      "repro-diff a.h5 a.h5 --offset 9223372036854775807", "repro-diff a.h5 a.h5 -o a.h5", "repro record -o x.h5",
      "repro record -- true", "repro record -o x.h5 --frce -- true", "repro show a.h5 --step 99",
      "repro pack -o a.h5 a.h5", "repro explain -- touch a.h5", "repro-diff a.h5 ''");
  const auto result = shell(line);
  CAPTURE(line, result.err);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  CHECK(lines_of(result.err).size() == 1);
  CHECK(steps_in("a.h5") == 6);
}

TEST_CASE("the report can go to a file") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  CHECK(shell("repro-diff a.h5 a.h5 --format json -o report.json").out.empty());
  CHECK_THAT(read_file("report.json"),
             ContainsSubstring(R"("verdict": "identical")") && ContainsSubstring("same-recording"));
}

TEST_CASE("the ending of the report's file gives its form, unless one is chosen") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  const auto [options, start] = GENERATE(table<std::string, std::string>({{"-o r.json", "{"},
                                                                          {"-o r.xml", "<?xml"},
                                                                          {"-o r.md", "###"},
                                                                          {"-o r.html", "<!"},
                                                                          {"-o r.txt", "IDENTICAL"},
                                                                          {"-o r.html --format text", "IDENTICAL"}}));
  CHECK(shell("repro-diff a.h5 a.h5 " + options + "; cat r.*").out.starts_with(start));
}

TEST_CASE("colour appears only on a terminal") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  CHECK_THAT(shell("repro-diff a.h5 a.h5").out, !ContainsSubstring("\x1b"));
  if (shell("script -qec true /dev/null").status != 0) SKIP("this needs `script`, for a terminal");
  const std::string on_terminal = " TERM=xterm script -qec 'repro-diff a.h5 a.h5' /dev/null";
  CHECK_THAT(shell("NO_COLOR=" + on_terminal).out, ContainsSubstring("\x1b[1;32mIDENTICAL"));
  CHECK_THAT(shell("NO_COLOR=1" + on_terminal).out, ContainsSubstring("IDENTICAL") && !ContainsSubstring("\x1b"));
}

TEST_CASE("long work reports its progress") {
  const Scratch scratch;
  std::vector<double> fractions;
  const auto path = MadeRun{.to = 1000}.write("a.h5");
  diff(path, path, {.progress = [&](std::string_view task, double fraction) {
         if (task == "comparing") fractions.push_back(fraction);
       }});
  REQUIRE(fractions.size() > 1);
  CHECK(std::ranges::is_sorted(fractions));
  CHECK(fractions.back() <= 1);
}

TEST_CASE("show sums a run up, and warns about it") {
  const Scratch scratch;
  MadeRun{.to = 4, .end = MadeRun::End::killed}.write("a.h5");
  CHECK_THAT(unwrapped(shell("repro show a.h5").out),
             ContainsSubstring("main: 4 steps, unfinished; loss from 1 to 0.25") &&
                 ContainsSubstring("optimizer w.moment") && ContainsSubstring("warning a.h5"));
  CHECK_THAT(unwrapped(shell("repro show a.h5 --step 2").out), ContainsSubstring("loss loss 0.5"));
  const auto shown = nlohmann::json::parse(shell("repro show a.h5 --format json").out);
  CHECK(shown["streams"][0]["entries"].back()["shape"] == nlohmann::json::array({4}));
}

TEST_CASE("every help has an example") {
  const std::string command = GENERATE("repro", "repro record", "repro diff", "repro check", "repro explain",
                                       "repro setup", "repro show", "repro pack", "repro-diff");
  const auto result = shell(command + " --help");
  CHECK(result.status == 0);
  CHECK_THAT(result.out, ContainsSubstring("Example"));
}

TEST_CASE("the commands link no LibTorch") {
  const auto libraries = run({"ldd", REPRO_DIFF_TOOL, REPRO_TOOL}).out;
  CHECK_THAT(libraries, ContainsSubstring("libc.so") && !ContainsSubstring("libtorch") && !ContainsSubstring("libc10"));
}

}  // namespace repro::test
