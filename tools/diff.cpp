#include "options.hpp"
#include "terminal.hpp"
#include "verbs.hpp"

namespace repro::tools {

Action define_diff(CLI::App& command) {
  struct Arguments {
    std::string a;
    std::optional<std::string> b;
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
  command.add_option("A", arguments->a, "A log, or a folder of logs")->required()->type_name("LOG");
  // An empty variable must not turn a comparison of two runs into that of one with itself.
  command
      .add_option_function<std::string>(
          "B", [&b = arguments->b](const std::string& path) { b = path; },
          "Another; with none, the replicas and restarts of A are checked")
      ->type_name("LOG");
  add_ignore_option(command, options);
  command
      .add_option_function<std::int64_t>(
          "--offset", [&](std::int64_t offset) { options.offset = offset; },
          "B starts from this step of A (by default, found from the weights)")
      ->transform(decimal)
      ->type_name("N");
  command.add_flag("--common-steps", options.common_steps, "Let runs of other lengths count as identical");
  add_pair_option(command, "--stream", options.streams,
                  "Compare only these streams; for a trial, also 3, lr=0.01 or match");
  add_pair_option(command, "--model", options.models, "Compare two models of one run, as in model0:model1");
  add_tolerance_options(command, options);
  arguments->output.add_to(command);

  return [arguments] {
    auto& [a, b, options, output] = *arguments;
    ProgressBar progress;
    options.progress = progress.callback();
    const auto examination =
        diagnose::examine({a}, b ? std::optional(diagnose::Source{*b}) : std::nullopt, options,
                          output.format() == report::Format::html ? diagnose::With::chart : diagnose::With::report);
    progress.clear();
    return output.emit(examination);
  };
}

}  // namespace repro::tools
