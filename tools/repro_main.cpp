#include <map>

#include "verbs.hpp"

int main(int count, char** arguments) {
  using namespace repro::tools;  // NOLINT(google-build-using-namespace)
  CLI::App app("Find where two training runs that should have matched first differ.", "repro");
  app.require_subcommand(1);
  std::map<std::string, Action> verbs;
  verbs["record"] = define_record(*app.add_subcommand("record"));
  verbs["diff"] = define_diff(*app.add_subcommand("diff"));
  verbs["check"] = define_check(*app.add_subcommand("check"));
  verbs["explain"] = define_explain(*app.add_subcommand("explain"));
  verbs["setup"] = define_setup(*app.add_subcommand("setup"));
  verbs["show"] = define_show(*app.add_subcommand("show"));
  verbs["pack"] = define_pack(*app.add_subcommand("pack"));
  app.footer("Example:\n  repro record -o a.h5 -- ./train\n  repro record -o b.h5 -- ./train\n  repro diff a.h5 b.h5");
  return run_tool(app, count, arguments, [&] { return verbs.at(app.get_subcommands().front()->get_name()); });
}
