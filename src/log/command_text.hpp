// Command lines as logs and reports give them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace repro::log {

/// The text where it is harmless. Otherwise "***" and 16 bits of its hash: enough to show a change, and too few to
/// confirm a guess.
std::string masked_value(std::string_view text);

/// A line of shell with each value masked, and a plain "***" for those that are named as secrets. Masking it again
/// changes nothing.
std::string masked_line(std::string_view line);

/// Likewise, quoted for a shell.
std::string masked_command(const std::vector<std::string>& arguments);

/// What a program has printed or raised: without its secrets, its addresses, and what it quotes unless that is
/// harmless.
std::string masked_message(std::string_view text);

inline constexpr std::string_view run_dir_marker = "{run_dir}";

/// With the marker in place of a rerun's own folder. That is no secret, though its name looks like one.
std::string with_run_dir_marked(std::string text, std::string_view run_dir);

}  // namespace repro::log
