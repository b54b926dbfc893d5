#include <nlohmann/json.hpp>

#include "support/testing.hpp"

namespace repro::test {

TEST_CASE("the text gives the verdict, the cause, the place, what was equal, the size and the environment") {
  const Scratch scratch;
  const auto threads = [](const char* count) {
    return [=](int, record::Step& step) { step.environment("threads", count); };
  };
  const auto wrong = [](int step, const std::string& name) {
    return step >= 5 && (name == "loss" || name == "w") ? 0.25F : 0.0F;
  };
  const auto report = diff(MadeRun{.extra = threads("2")}.write("a.h5"),
                           MadeRun{.from = 4, .nudge = wrong, .extra = threads("1")}.write("b.h5"));
  const auto text = to_text(report);
  const auto last_line = text.rfind("\n  next               repro explain --resume ");
  CHECK(text.substr(0, last_line) ==
        "DIVERGED at step 5, the first step after the resume (b.h5 starts from step 4 of a.h5)\n"
        "\n"
        "  possible cause     the forward does not use the latest weights (stale-weights)\n"
        "  evidence           the first forward after the weights were loaded has the same weights and batch,\n"
        "                       and another loss\n"
        "  fix                look for something that is computed from the weights and kept, such as a cast,\n"
        "                       a merged or normalised weight, or a copy of the model; compute it anew after\n"
        "                       each update and each load\n"
        "\n"
        "  first difference   loss: 0.2 against 0.45\n"
        "  still equal        before step 5: 1 weight, 1 buffer, optimizer state\n"
        "                     at step 5: torch's generators, batch, 1 gradient, 1 buffer, optimizer state\n"
        "  only rounding?     no; relative differences at the onset: loss 5.6e-01, weights about 3.9e-02;\n"
        "                       float32 rounding explains 2e-05 in the loss\n"
        "  growth             weights differ by about 3.9e-02 at step 5, 3.4e-02 at step 6\n"
        "\n"
        "  environment        threads: 2 against 1\n"
        "  compared           11 values in 1 step: rng, batch, loss, gradient, weight, buffer, optimizer\n"
        "  left out           up to step 4 of a.h5, which the other run starts after\n");
}

TEST_CASE("a long report is cut to a screen, with the cause first and the rest counted") {
  const Scratch scratch;
  const auto on = [](const char* machine) {
    return [=](int, record::Step& step) {
      for (int i = 0; i < 40; ++i) step.environment("library" + std::to_string(i), machine);
    };
  };
  MadeRun{.extra = on("1")}.write("a.h5");
  MadeRun{.from = 2, .seed = 1, .nudge = nudge_at(4, "input"), .extra = on("2")}.write("b.h5");
  const auto whole = shell("repro-diff a.h5 b.h5 --verbose").out;
  CHECK(whole == to_text(diff("a.h5", "b.h5")));
  CHECK_THAT(whole, ContainsSubstring("library39: 1 against 2"));

  const auto screen = shell("repro-diff a.h5 b.h5").out;
  const auto lines = lines_of(screen);
  CHECK(lines.size() <= 25);
  CHECK(lines.back().starts_with("  next  "));
  CHECK_THAT(lines.at(2), ContainsSubstring(" cause  "));
  CHECK_THAT(screen, ContainsSubstring("\n  fix  ") && ContainsSubstring("\n  first difference  ") &&
                         ContainsSubstring("left out") &&
                         ContainsSubstring("all " + std::to_string(lines_of(whole).size()) + " lines with --verbose"));
  shell("repro-diff a.h5 b.h5 -o report.txt");
  CHECK(shell("cat report.txt").out == whole);
}

TEST_CASE("of two commands, a report shows only what tells them apart") {
  const auto [b, shown] = GENERATE(table<std::string, std::string>({
      {"python train.py --lr 1 --depth 2 --amp", "command: only B has `--amp`\n"},
      {"python train.py --lr 1", "command: only A has `--depth 2`\n"},
      {"python train.py --lr 2 --depth 1", "command: `--lr 1 --depth 2` against `--lr 2 --depth 1`\n"},
      {"python train.py --depth 2 --lr 1", "--lr 1 --depth 2 against python train.py --depth 2"},
  }));
  Report report;
  report.environment = {{"command", "python train.py --lr 1 --depth 2", b}};
  CHECK_THAT(to_text(report), ContainsSubstring(shown));
}

TEST_CASE("a cause is told once, unless it lies in two lines") {
  const auto cause = [](std::int64_t line) {
    return Cause{"seed", Cause::Confidence::likely, "no seed", {}, "seed it", {{"train.py", line, "draw()", "draws"}}};
  };
  Report report;
  report.causes = {cause(3), cause(3), cause(4)};
  const auto lines = lines_of(to_text(report));
  CHECK(std::ranges::count_if(lines, [](const std::string& it) { return it.ends_with("no seed (seed)"); }) == 2);
}

TEST_CASE("the JSON has the promised keys") {
  const Scratch scratch;
  const auto json = nlohmann::json::parse(to_json(
      diff(MadeRun{}.write("a.h5"), MadeRun{.from = 2, .seed = 1, .nudge = nudge_at(4, "input")}.write("b.h5"))));
  CHECK(json["schema"] == 1);
  CHECK(json["verdict"] == "diverged");
  CHECK(json["steps_compared"] == 1);
  CHECK(json["first"]["stream"] == "main");
  CHECK(json["first"]["step"] == 3);
  CHECK(json["first"]["step_b"] == 1);
  CHECK(json["first"]["channel"] == "rng");
  CHECK(json["first"]["b"]["seed"] == "1");
  CHECK(json["first_tensor"]["name"] == "input");
  for (const char* list : {"causes", "warnings", "environment"}) CHECK(json[list].is_array());
}

TEST_CASE("names from a log stay text in every form") {
  const Scratch scratch;
  const auto named = [](double value) {
    return MadeRun{.extra = [=](int, record::Step& step) { step.real(Subject::metric, "重み\x1b[2J\n\xff", value); }};
  };
  const auto report = diff(named(1).write("a.h5"), named(2).write("b.h5"));
  CHECK_THAT(to_text(report), ContainsSubstring("重み\\x1b[2J\\x0a\\xff") && !ContainsSubstring("\x1b"));
  CHECK(nlohmann::json::parse(to_json(report))["first"]["name"] == "重み\x1b[2J\n\uFFFD");
  CHECK_THAT(run({REPRO_TOOL, "show", "a.h5", "--step", "1"}).out,
             ContainsSubstring("重み\\x1b") && !ContainsSubstring("\x1b"));
}

}  // namespace repro::test
