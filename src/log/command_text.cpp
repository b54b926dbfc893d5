#include "log/command_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/harmless.hpp"
#include "common/secrets.hpp"
#include "common/text.hpp"
#include "digest/digest.hpp"

namespace repro::log {
namespace {

constexpr std::string_view between_words = " \t\n;&|<>()";

struct ShellWord {
  std::string_view spelling;
  std::string value;  // without its quotes
};

ShellWord first_word(std::string_view line) {
  std::string value;
  char quote = 0;
  std::size_t at = 0;
  for (; at < line.size() && (quote != 0 || between_words.find(line[at]) == std::string_view::npos); ++at) {
    const char c = line[at];
    if (c == '\\' && quote != '\'' && at + 1 < line.size()) {
      value += line[++at];
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      value += c;
    }
  }
  return {line.substr(0, at), value};
}

bool is_masked(std::string_view text) {
  return text.starts_with(secret_mark) && text.size() == secret_mark.size() + 4 &&
         text.find_first_not_of("0123456789abcdef", secret_mark.size()) == std::string_view::npos;
}

/// An absolute path often passes through a temporary folder, whose name need not hide the rest.
std::string masked_path_or_value(std::string_view text) {
  const bool is_path = text.starts_with('/') || text.starts_with("./") || text.starts_with("../");
  if (!is_path || is_harmless(text) || text.find_first_of(" :?=@") != std::string_view::npos) return masked_value(text);
  auto parts = split(text, '/');
  for (auto& part : parts) part = masked_value(part);
  return join(parts, "/");
}

bool is_option(std::string_view word) { return word.starts_with("--") && is_harmless(word.substr(0, word.find('='))); }

/// `before` is the two words that come before it.
std::string masked_word(const std::string& word, const std::pair<std::string, std::string>& before) {
  const auto& [program, option] = before;
  if (option == "-c" && (program.ends_with("sh") && is_harmless(program))) return masked_line(word);
  const bool follows_secret_option = option.starts_with('-') && option.find('=') == std::string::npos &&
                                     (names_secret(option) || (option == "-p" && !std::ranges::all_of(word, is_digit)));
  if (follows_secret_option && !is_option(word)) return std::string(secret_mark);
  const auto equals = word.find('=');
  const auto name = word.substr(0, equals);
  // Base64 ends in equals signs.
  if (equals == std::string::npos || word.ends_with('=') || !is_harmless(name)) return masked_path_or_value(word);
  return name + "=" + (names_secret(name) ? std::string(secret_mark) : masked_path_or_value(word.substr(equals + 1)));
}

}  // namespace

std::string masked_value(std::string_view text) {
  if (is_harmless(text) || is_masked(text)) return std::string(text);
  return fmt::format("{}{:04x}", secret_mark, digest::hash_text(text) >> 48);
}

std::string masked_line(std::string_view line) {
  std::string result;
  std::pair<std::string, std::string> before;
  while (!line.empty()) {
    const auto [spelling, value] = first_word(line);
    if (spelling.empty()) {
      result += line.front();
      line.remove_prefix(1);
      continue;
    }
    const auto masked = masked_word(value, before);
    result += masked == value ? std::string(spelling) : shell_quoted(masked);
    before = {before.second, masked};
    line.remove_prefix(spelling.size());
  }
  return result;
}

std::string masked_message(std::string_view text) {
  const auto whole = without_secrets(text);
  std::string result;
  for (std::string_view rest = whole; !rest.empty();) {
    const bool opens =
        rest.starts_with('"') || (rest.starts_with('\'') && (result.empty() || !is_alphanumeric(result.back())));
    const auto close = opens ? rest.find(rest.front(), 1) : std::string_view::npos;
    if (close != std::string_view::npos) {
      result += rest.front() + masked_path_or_value(rest.substr(1, close - 1)) + rest.front();
      rest.remove_prefix(close + 1);
      continue;
    }
    const auto word = rest.substr(0, std::max<std::size_t>(rest.find_first_of(" \"'"), 1));
    result += word.size() > 1 && word.find('@') != std::string_view::npos ? masked_value(word) : std::string(word);
    rest.remove_prefix(word.size());
  }
  return result;
}

std::string with_run_dir_marked(std::string text, std::string_view run_dir) {
  return run_dir.empty() ? text : replaced(std::move(text), run_dir, run_dir_marker);
}

std::string masked_command(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (const auto& argument : arguments) words.push_back(shell_quoted(argument));
  return masked_line(join(words, " "));
}

}  // namespace repro::log
