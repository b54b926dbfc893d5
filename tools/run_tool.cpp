#include <fmt/format.h>

#include "common/system.hpp"
#include "verbs.hpp"

namespace repro::tools {

int run_tool(CLI::App& app, int count, char** arguments, const std::function<Action()>& choose) {
  constexpr int trouble = 2;
  app.set_version_flag("--version", "repro-audit " REPRO_VERSION);
  try {
    app.parse(count, arguments);
    return choose()();
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto verbs = app.get_subcommands();
    warn(fmt::format("{}. See `{}{} --help`.", error.what(), app.get_name(),
                     verbs.empty() ? "" : " " + verbs.front()->get_name()));
  } catch (const std::exception& error) {
    warn(error.what());
  }
  return trouble;
}

}  // namespace repro::tools
