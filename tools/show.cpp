#include <memory>

#include "diagnose/examine.hpp"
#include "options.hpp"
#include "report/overview.hpp"
#include "terminal.hpp"
#include "verbs.hpp"

namespace repro::tools {

Action define_show(CLI::App& command) {
  struct Arguments {
    std::string run;
    compare::OverviewOptions options;
    std::string format = "text";
  };
  const auto arguments = std::make_shared<Arguments>();
  command.description("Say what a log holds, and warn about that one run.");
  command.footer("Examples:\n  repro show a.h5\n  repro show a.h5 --step 9");
  command.add_option("run", arguments->run, "A log, or a folder of logs")->required()->type_name("LOG");
  command.add_option("--step", arguments->options.step, "List every entry of this step; the end follows the last")
      ->transform(decimal)
      ->type_name("N");
  command.add_option("--stream", arguments->options.stream, "Show only this stream")->type_name("NAME");
  command.add_option("--format", arguments->format, "The form of the output")
      ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case));

  return [arguments] {
    ProgressBar progress;
    const auto overview =
        diagnose::examine_alone(log::read_run(arguments->run, progress.callback()), arguments->options);
    progress.clear();
    emit(arguments->format == "json"
             ? report::overview_json(overview)
             : report::overview_text(overview, arguments->options.step.has_value(), use_colour()));
    return 0;
  };
}

}  // namespace repro::tools
