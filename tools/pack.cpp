#include "log/pack.hpp"

#include <fmt/format.h>

#include <memory>

#include "common/system.hpp"
#include "common/text.hpp"
#include "options.hpp"
#include "terminal.hpp"
#include "verbs.hpp"

namespace repro::tools {

Action define_pack(CLI::App& command) {
  struct Arguments {
    std::vector<std::string> inputs;
    std::string output;
    bool overwrite = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  command.description("Pack the logs of one run, live or killed, into one compact file.");
  command.footer("Example:\n  repro pack -o run.h5 run.h5.parts");
  command.add_option("inputs", arguments->inputs, "Logs, or folders of logs; they stay as they are")
      ->required()
      ->type_name("LOG");
  command.add_option("-o,--output", arguments->output, "The file to write")
      ->required()
      ->check(log_path)
      ->type_name("FILE");
  command.add_flag("-f,--force", arguments->overwrite, "Replace the log if there is one");

  return [arguments] {
    ProgressBar progress;
    const std::vector<std::filesystem::path> inputs(arguments->inputs.begin(), arguments->inputs.end());
    const auto run = log::read_run(inputs, progress.callback());
    log::pack(run, arguments->output, arguments->overwrite, progress.callback());
    progress.clear();
    warn(fmt::format("packed {} into {}", counted(std::ssize(run.streams), "stream"), arguments->output));
    return 0;
  };
}

}  // namespace repro::tools
