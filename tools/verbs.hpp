// Each verb adds its options to a command, and returns the function that runs it.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

namespace repro::tools {

/// Returns the exit code.
using Action = std::function<int()>;

Action define_record(CLI::App& command);
Action define_diff(CLI::App& command);
Action define_check(CLI::App& command);
Action define_explain(CLI::App& command);
Action define_setup(CLI::App& command);
Action define_show(CLI::App& command);
Action define_pack(CLI::App& command);

/// Compares logs for `repro::diff`, which sends its request on standard input.
int serve_library();

}  // namespace repro::tools
