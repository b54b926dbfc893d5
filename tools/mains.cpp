#include "mains.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/system.hpp"
#include "common/text.hpp"
#include "library/messages.hpp"
#include "log/crashes.hpp"
#include "verbs.hpp"

namespace repro::tools {
namespace {

/// The exit status for an error. Git takes any below 128 for a verdict on the commit, and a mistake in the command
/// would be in every one.
int trouble_for(int count, char** arguments) {
  auto* const end = std::find(arguments, arguments + count, std::string_view("--"));
  const bool bisects = std::any_of(arguments, end, [](std::string_view word) { return word.starts_with("--bisect"); });
  return bisects ? 128 : 2;
}

int run_tool(CLI::App& app, int count, char** arguments, const Action& action) {
  const int trouble = trouble_for(count, arguments);
  app.set_version_flag("--version", "repro-audit " REPRO_VERSION);
  try {
    app.parse(count, arguments);
    // A recorded command must inherit our signals as they came.
    if (app.get_name() != "repro record") log::exit_where_hdf5_crashes(trouble);
    return action();
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool is_unquoted = app.get_name() == "repro explain" && error.get_name() == "ExtrasError";
    warn(
        fmt::format("{}. {}See `{} --help`.", error.what(),
                    is_unquoted ? "Give each command as one quoted line, as in: repro explain 'python train.py'. " : "",
                    app.get_name()));
  } catch (const std::bad_alloc&) {
    warn("there is not enough memory for these logs. If they are not huge, one is damaged: copy it again.");
  } catch (const std::exception& error) {
    warn(error.what());
  }
  return trouble;
}

struct Verb {
  std::string_view name;
  Action (*define)(CLI::App&);
};

constexpr std::array verbs{Verb{"record", define_record},   Verb{"diff", define_diff},   Verb{"check", define_check},
                           Verb{"explain", define_explain}, Verb{"setup", define_setup}, Verb{"show", define_show},
                           Verb{"pack", define_pack}};

int refuse_verb(std::string_view word, int trouble) {
  std::vector<std::string> names;
  for (const auto& verb : verbs) names.emplace_back(verb.name);
  warn(fmt::format("{}. Choose one of: {}. See `repro --help`.",
                   word.empty() ? "a command is needed" : fmt::format("\"{}\" is no command", word), join(names)));
  return trouble;
}

/// For --help and --version.
int run_without_verb(int count, char** arguments) {
  CLI::App app("Find where two training runs that should have matched first differ.", "repro");
  std::vector<Action> actions;
  for (const auto& verb : verbs) actions.push_back(verb.define(*app.add_subcommand(std::string(verb.name))));
  app.footer("Example:\n  repro record -o a.h5 -- ./train\n  repro record -o b.h5 -- ./train\n  repro diff a.h5 b.h5");
  return run_tool(app, count, arguments, [&] { return refuse_verb("", trouble_for(count, arguments)); });
}

}  // namespace

int run_repro(int count, char** arguments) {
  const std::string word = count > 1 ? arguments[1] : "";
  if (word == "help") {
    std::string flag = "--help";
    std::array asked{arguments[0], count > 2 ? arguments[2] : flag.data(), flag.data()};
    return run_repro(count > 2 ? 3 : 2, asked.data());
  }
  if (word.starts_with('-')) return run_without_verb(count, arguments);
  const auto* verb = std::ranges::find(verbs, word, &Verb::name);
  if (verb == verbs.end()) return refuse_verb(word, trouble_for(count, arguments));
  if (word == "explain" && std::count(arguments, arguments + count, std::string_view("--")) > 0) {
    warn("`repro explain` takes each command as one quoted line, with no --, as in: repro explain 'python train.py'");
    return trouble_for(count, arguments);
  }
  // Each is parsed as a program of its own: an older CLI11 hands what follows a subcommand's `--` to its parent.
  CLI::App app("", "repro " + word);
  return run_tool(app, count - 1, arguments + 1, verb->define(app));
}

int run_repro_diff(int count, char** arguments) {
  CLI::App app("", "repro-diff");
  if (count == 2 && arguments[1] == library::serving_flag) return run_tool(app, 1, arguments, serve_library);
  return run_tool(app, count, arguments, define_diff(app));
}

}  // namespace repro::tools
