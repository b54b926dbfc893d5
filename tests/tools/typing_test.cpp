// The command line as people type it.
#include "support/testing.hpp"

namespace repro::test {

TEST_CASE("other spellings of an option mean the same") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  MadeRun{.to = 12}.write("long.h5");
  MadeRun{.from = 10, .to = 12}.write("resumed.h5");
  MadeRun{.nudge = nudge_at(2, "w")}.write("b.h5");
  const auto [typed, clean] = GENERATE(table<std::string, std::string>({
      {"repro-diff a.h5 b.h5 -o r.HTML; cat r.HTML", "repro-diff a.h5 b.h5 --format html"},
      {"repro-diff a.h5 b.h5 -o r.htm; cat r.htm", "repro-diff a.h5 b.h5 --format html"},
      {"repro-diff a.h5 b.h5 -o - --format JSON", "repro-diff a.h5 b.h5 --format json"},
      {"repro-diff a.h5 b.h5 --ignore 'rng, Weight' | head -1", "repro-diff a.h5 b.h5 --ignore rng,weight | head -1"},
      {"repro-diff a.h5 b.h5 --ignore 'WEIGHT: w,' | head -1", "repro-diff a.h5 b.h5 --ignore weight:w | head -1"},
      {"repro-diff a.h5 b.h5 --tolerance '0.1, Weight=0.9'", "repro-diff a.h5 b.h5 --tolerance 0.1,weight=0.9"},
      {"repro-diff long.h5 resumed.h5 --offset 010", "repro-diff long.h5 resumed.h5 --offset 10"},
      {"repro show long.h5 --step 010", "repro show long.h5 --step 10"},
      {"repro help record", "repro record --help"},
      {"repro help", "repro --help"},
  }));
  const auto expected = shell(clean).out;
  CAPTURE(typed);
  CHECK(!expected.empty());
  CHECK(shell(typed).out == expected);
  CHECK_FALSE(fs::exists("-"));
}

TEST_CASE("a report replaces an earlier report, and no log") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  const auto log = read_file("a.h5");
  CHECK_THAT(shell("repro-diff a.h5 a.h5 -o a.h5").err, ContainsSubstring("a.h5 is no report"));
  CHECK(read_file("a.h5") == log);
  CHECK(shell("repro-diff a.h5 a.h5 -o r.json && repro-diff a.h5 a.h5 -o r.json").status == 0);
}

TEST_CASE("a report replaces one of any format and verdict, and no file of the user's, whatever its name or start") {
  const Scratch scratch;
  MadeRun{}.write("a.h5");
  MadeRun{.to = 3}.write("short.h5");
  for (const std::string format : {"text", "json", "junit", "markdown", "html", "text"}) {
    CHECK(shell("repro-diff a.h5 short.h5 -o report --format " + format).err.empty());
    CHECK(shell("repro-diff a.h5 a.h5 -o report --format " + format).status == 0);
  }
  const auto [name, content] = GENERATE(table<std::string, std::string>({
      {"results.json", "{\n  \"schema\": 1,\n  \"accuracy\": 0.9\n}\n"},
      {"README.md", "### CLOSE reading\n\nText\n"},
      {"index.html", "<!doctype html>\n<title>Mine</title>\n"},
      {"junit.xml", "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"pytest\">"},
      {"notes.txt", "DIVERGED again on Monday\nso try another seed\n"},
      {"Makefile", "all:\n"},
  }));
  write_file_atomically(name, content);
  CHECK(shell("repro-diff a.h5 a.h5 -o " + name).status == 2);
  CHECK(shell("mv " + name + " later; repro check --in-place -o " + name + " -- mv later " + name).status == 2);
  CHECK(read_file(name) == content);
}

TEST_CASE("any mistake in a command with --bisect makes git give up") {
  const Scratch scratch;
  const std::string line =
      GENERATE("check --bisect --basline a.h5 -- true", "check --steps ten --bisect -- true", "check --bisect",
               "chek --bisect -- true", "check --bisect --update -- true", "check --bisect -o nowhere/r.txt -- true");
  CHECK(shell("repro " + line).status == 128);
  CHECK(shell("repro check --basline -- true --bisect").status == 2);
}

TEST_CASE("counts and patterns reach the recorded command as they were meant") {
  const Scratch scratch;
  const auto result = shell(
      "repro check --steps 010 --every 09 --exclude 'rng, loss' --timeout 1h30m -- "
      "sh -c 'echo $REPRO_RECORD_STEPS $REPRO_RECORD_EVERY $REPRO_RECORD_EXCLUDE'");
  CHECK_THAT(result.err, ContainsSubstring("\n10 9 rng,loss\n"));
  CHECK_THAT(shell("repro check --timeout 50ms -- sleep 600").out, ContainsSubstring("ran out of time"));
}

TEST_CASE("a mistyped command gets a message that names the cause, and leaves nothing behind") {
  const Scratch scratch;
  REQUIRE(shell("echo 'touch ran' | tee t.py x.py train >data.txt; chmod +x x.py train").status == 0);
  const auto [line, words] = GENERATE(table<std::string, std::string>({
      {"repro record -o a.h5 -- 'python t.py'", "Write: -- python t.py"},
      {"repro record -o a.h5 -- 'A=1 python t.py'", "Write: -- sh -c 'A=1 python t.py'"},
      {"repro record -o a.h5 -- t.py --lr 1", "Write: -- python t.py --lr 1"},
      {"repro record -o a.h5 -- ./x.py", "Write: -- python ./x.py"},
      {"repro record -o a.h5 -- A=1 python t.py", "Write: -- env A=1 python t.py"},
      {"repro record -o a.h5 -- train", "Write: -- ./train"},
      {"repro record -o a.h5 -- ./data.txt", "chmod +x"},
      {"repro record -o - -- ./train", "cannot go to standard output"},
      {"repro check -- t.py", "Write: -- python t.py"},
      {"repro check --steps 1e3 -- ./train", "\"1e3\" is no whole number"},
      {"repro check --timeout soon -- ./train", "soon"},
      {"repro explain python t.py", "Write: repro explain 'python t.py'"},
      {"repro explain ./train data.txt", "Write: repro explain './train data.txt'"},
      {"repro explain python t.py --lr 1", "one quoted line"},
      {"repro explain t.py", "repro explain 'python t.py'"},
      {"repro recrod -o a.h5 -- ./train", "\"recrod\" is no command. Choose one of: record, diff,"},
      {"repro help me", "\"me\" is no command"},
  }));
  const auto result = shell(line);
  CAPTURE(line);
  CHECK(result.status != 0);
  CHECK_THAT(result.err, ContainsSubstring(words));
  CHECK(std::distance(fs::directory_iterator("."), {}) == 4);
}

TEST_CASE("a command that fails before it trains is not taken for one that cannot be seen") {
  const Scratch scratch;
  const auto [command, words] = GENERATE(table<Names, std::string>(
      {{{"sh", "trian.py"}, "its script trian.py does not exist"}, {{"sh", "-c", "exit 3"}, "exited with status 3"}}));
  CHECK_THAT(record("a.h5", command).err, ContainsSubstring(words) && !ContainsSubstring("statically"));
  CHECK_THAT(unwrapped(to_text(diff("a.h5", "a.h5"))), ContainsSubstring(words) && !ContainsSubstring("statically"));
}

}  // namespace repro::test
