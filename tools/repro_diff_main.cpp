#include "verbs.hpp"

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): run_tool catches all that input can cause
  CLI::App app("", "repro-diff");
  auto action = repro::tools::define_diff(app);
  return repro::tools::run_tool(app, count, arguments, [&] { return action; });
}
