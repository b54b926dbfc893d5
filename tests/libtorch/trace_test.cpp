#include "support/reports.hpp"

namespace repro::test {
namespace {

Report traced(const std::string& steps, const std::string& a, const std::string& b, const DiffOptions& options = {}) {
  with_fixture("repro record -f --ops " + steps + " -o a.h5 -- train " + a + "; repro record -f --ops " + steps +
               " -o b.h5 -- train " + b);
  return diff("a.h5", "b.h5", options);
}

}  // namespace

TEST_CASE("tracing changes no bit, and two traces of one program are identical") {
  const Scratch scratch;
  const std::string words = GENERATE("plain", "plain lbfgs", "adversarial", "recorder", "no-optimizer");
  CAPTURE(words);
  const auto report = traced("0:", words, words);
  INFO(to_text(report));
  CHECK(report.verdict == Verdict::identical);
  CHECK(report.streams.at(0).operators_compared > 3);
  CHECK(with_fixture("repro record -f --ops 0: -o a.h5 -- train " + words).out == with_fixture("train " + words).out);
}

TEST_CASE("the origin is the operator whose arguments differ, in its module") {
  const Scratch scratch;
  const auto origin = the(the(traced("3:4", "plain", "plain norm-in-eval").first).op);
  CHECK(origin.step == 4);
  CHECK(origin.module == "norm");
}

TEST_CASE("a value that is changed past the operators is named as an input") {
  const Scratch scratch;
  const auto origin = the(the(traced("3", "plain", "plain flip-bit").first).op);
  CHECK(origin.kind == Origin::Kind::input);
  CHECK(the(origin.a).shape == "2,8");
}

TEST_CASE("a trace that begins after the first difference names no origin, and says which step to trace") {
  const Scratch scratch;
  const auto report = traced("5", "plain", "plain extra-draw");
  CHECK(!the(report.first).op);
  CHECK_THAT(to_text(report), ContainsSubstring("--ops 4"));
}

TEST_CASE("without a tracer that fits, steps are recorded and the message says what to do") {
  const Scratch scratch;
  const auto built = fs::path(REPRO_PRELOAD).parent_path();
  for (const auto& item : fs::directory_iterator(built)) {
    if (!item.path().filename().string().starts_with("torch-")) continue;
    fs::create_directories("broken" / item.path().filename());
    write_file_atomically("broken" / item.path().filename() / "librepro_trace.so", "no library");
  }
  const auto result = with_fixture(
      "repro record --ops 1 -o a.h5 -- sh -c 'REPRO_RECORD_LIBRARIES=\"$PWD/broken\n$REPRO_RECORD_LIBRARIES\" train'");
  CHECK(result.status == 0);
  CHECK_THAT(result.err, ContainsSubstring("the tracer cannot be loaded") && ContainsSubstring("repro setup"));
  CHECK(steps_in("a.h5") == 5);
  CHECK(ids(diff("a.h5", "a.h5").left_out).back() == "no-trace");
}

}  // namespace repro::test
