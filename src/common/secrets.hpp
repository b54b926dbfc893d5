#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace repro {

/// `--api-key` and `HF_TOKEN` do; `--max-tokens` and `--tokenizer` don't.
bool names_secret(std::string_view name);

/// A command line fit for a public bug report: quoted for a shell, with whatever looks like a secret masked.
std::string masked_command(const std::vector<std::string>& arguments);

/// Likewise for a line of shell.
std::string masked_line(const std::string& line);

}  // namespace repro
