#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace repro {

/// Text that is safe on a terminal: control characters and bytes that are not UTF-8 become escapes.
std::string printable(std::string_view text);

/// "1,024".
std::string grouped(std::int64_t count);

/// "1 step", "12 steps", "1,024 steps".
std::string counted(std::int64_t count, std::string_view noun);

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// The parts between separators; none for empty text.
std::vector<std::string> split(std::string_view text, char separator);

/// Joins the first `most` parts, and says how many more there are.
std::string join_some(const std::vector<std::string>& parts, std::size_t most);

/// The argument as it would be typed into a shell.
std::string shell_quoted(std::string_view argument);

/// Matches the whole of `text` against a pattern in which `*` is any run of characters and `?` is any one.
bool matches_glob(std::string_view pattern, std::string_view text);

}  // namespace repro
