#include "options.hpp"
#include "terminal.hpp"
#include "verbs.hpp"

namespace repro::tools {

Action define_diff(CLI::App& command) {
  struct Arguments {
    std::vector<std::string> runs;
    DiffOptions options;
    Output output;
  };
  const auto arguments = std::make_shared<Arguments>();
  auto& options = arguments->options;
  command.description("Say where two recorded runs first differ, why, and how to fix it.");
  command.footer(
      "Examples:\n  repro-diff a.h5 b.h5\n  repro-diff a.h5 b.h5 --ignore 'buffer:*.running_var' --format json\n"
      "  repro-diff cpu.h5 gpu.h5 --tolerance 1e-4 --horizon 1\n\n"
      "Exit status: 0 identical or close, 1 diverged, 2 inconclusive or an error.");
  command.add_option("runs", arguments->runs, "Two logs or folders of logs; one, to check its replicas and restarts")
      ->required()
      ->expected(1, 2)
      ->type_name("LOG");
  add_ignore_option(command, options);
  command
      .add_option_function<std::int64_t>(
          "--offset", [&](std::int64_t offset) { options.offset = offset; },
          "B starts from this step of A (by default, found from the weights)")
      ->type_name("N");
  command.add_flag("--common-steps", options.common_steps, "Let runs of other lengths count as identical");
  add_stream_option(command, options, "Compare only these streams; for a trial, also 3, lr=0.01 or match");
  add_tolerance_options(command, options);
  arguments->output.add_to(command);

  return [arguments] {
    auto& [runs, options, output] = *arguments;
    ProgressBar progress;
    options.progress = progress.callback();
    const auto examination =
        diagnose::examine({runs[0]}, runs.size() > 1 ? std::optional(diagnose::Source{runs[1]}) : std::nullopt, options,
                          output.format == report::Format::html ? diagnose::With::chart : diagnose::With::report);
    progress.clear();
    return output.emit(examination);
  };
}

}  // namespace repro::tools
