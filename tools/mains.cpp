#include "mains.hpp"

#include <fmt/format.h>

#include <algorithm>
#include "common/system.hpp"
#include "log/crashes.hpp"
#include "verbs.hpp"

namespace repro::tools {
namespace {

constexpr int trouble = 2;

int run_tool(CLI::App& app, int count, char** arguments, const std::function<Action()>& choose) {
  app.set_version_flag("--version", "repro-audit " REPRO_VERSION);
  try {
    app.parse(count, arguments);
    // A recorded command must inherit our signals as they came.
    if (app.get_name() != "repro record") log::exit_where_hdf5_crashes(trouble);
    return choose()();
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto verbs = app.get_subcommands();
    warn(fmt::format("{}. See `{}{} --help`.", error.what(), app.get_name(),
                     verbs.empty() ? "" : " " + verbs.front()->get_name()));
  } catch (const std::bad_alloc&) {
    warn("there is not enough memory for these logs. If they are not huge, one is damaged: copy it again.");
  } catch (const std::exception& error) {
    warn(error.what());
  }
  return trouble;
}

}  // namespace

int run_repro(int count, char** arguments) {
  // These are parsed as programs of their own: an older CLI11 hands what follows a subcommand's `--` to its parent.
  if (const std::string verb = count > 1 ? arguments[1] : ""; verb == "record" || verb == "check") {
    CLI::App app("", "repro " + verb);
    auto action = (verb == "record" ? define_record : define_check)(app);
    return run_tool(app, count - 1, arguments + 1, [&] { return action; });
  }
  if (count > 1 && std::string_view(arguments[1]) == "explain" &&
      std::count(arguments, arguments + count, std::string_view("--")) > 0) {
    warn("`repro explain` takes each command as one quoted line, with no --, as in: repro explain 'python train.py'");
    return trouble;
  }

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

int run_repro_diff(int count, char** arguments) {
  CLI::App app("", "repro-diff");
  auto action = define_diff(app);
  return run_tool(app, count, arguments, [&] { return action; });
}

}  // namespace repro::tools
