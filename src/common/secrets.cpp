#include "common/secrets.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "common/text.hpp"

namespace repro {
namespace {

constexpr std::string_view mask = "***";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }
bool is_name_character(char c) { return is_alphanumeric(c) || c == '_' || c == '-' || c == '.'; }

/// A token with a well-known prefix, or a long unbroken run of letters and digits.
bool looks_random(std::string_view word) {
  static constexpr std::array<std::string_view, 9> prefixes = {"hf_",  "sk-",         "ghp_",   "gho_", "xox",
                                                               "AKIA", "github_pat_", "glpat-", "eyJ"};
  std::size_t longest = 0;
  std::size_t run = 0;
  for (const char c : word) longest = std::max(longest, run = is_alphanumeric(c) ? run + 1 : 0);
  const bool prefixed = std::ranges::any_of(prefixes, [&](auto prefix) { return word.starts_with(prefix); });
  return (prefixed && longest >= 12) || (longest >= 32 && std::ranges::any_of(word, is_digit));
}

std::string without_url_credentials(std::string text) {
  for (auto scheme = text.find("://"); scheme != std::string::npos; scheme = text.find("://", scheme + 1)) {
    const auto start = scheme + 3;
    const auto at = text.substr(start, text.find_first_of("/ ", start) - start).rfind('@');
    if (at != std::string::npos) text.replace(start, at, mask);
  }
  return text;
}

/// An argument may be a whole script, a header or JSON, so all that follows a secret's name in it is masked.
std::string masked_argument(const std::string& argument) {
  const auto text = without_url_credentials(argument);
  std::string result;
  for (std::size_t start = 0; start < text.size();) {
    auto end = start;
    while (end < text.size() && is_name_character(text[end])) ++end;
    const auto word = std::string_view(text).substr(start, end - start);
    result += looks_random(word) ? mask : word;
    if (end == text.size()) break;
    const auto separator = text.find_first_not_of("\"'", end);
    const bool assigns = separator != std::string::npos && std::string_view("=: ").find(text[separator]) < 3;
    if (assigns && names_secret(word)) return result + text.substr(end, separator + 1 - end) + std::string(mask);
    result += text[end];
    start = end + 1;
  }
  return result;
}

}  // namespace

bool names_secret(std::string_view name) {
  static constexpr std::array<std::string_view, 15> endings = {
      "token", "key",           "secret",     "password",    "passwd", "pass", "passphrase", "pwd",
      "auth",  "authorization", "credential", "credentials", "bearer", "dsn",  "cookie"};
  std::string word;
  for (const char c : std::string(name) + " ") {
    if (is_upper(c) || is_lower(c)) {
      word += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
      continue;
    }
    if (std::ranges::any_of(endings, [&](auto ending) { return word.ends_with(ending); })) return true;
    word.clear();
  }
  return false;
}

std::string masked_line(const std::string& line) { return masked_argument(line); }

std::string masked_command(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  bool secret_follows = false;
  for (const auto& argument : arguments) {
    words.push_back(shell_quoted(secret_follows ? std::string(mask) : masked_argument(argument)));
    secret_follows =
        argument.starts_with('-') && std::ranges::all_of(argument, is_name_character) && names_secret(argument);
  }
  return join(words, " ");
}

}  // namespace repro
