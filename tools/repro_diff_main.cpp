#include "verbs.hpp"

int main(int count, char** arguments) {
  CLI::App app("", "repro-diff");
  auto action = repro::tools::define_diff(app);
  return repro::tools::run_tool(app, count, arguments, [&] { return action; });
}
