#include "common/harmless.hpp"

#include <algorithm>

#include "common/secrets.hpp"
#include "common/text.hpp"

namespace repro {
namespace {

constexpr std::size_t longest_word = 32;
constexpr std::size_t longest_short_word = 15;  // "reproducibility"
constexpr std::ptrdiff_t few_capitals = 3;
constexpr std::size_t most_consonants_in_a_row = 6;
constexpr std::size_t longest_name = 64;
constexpr std::size_t longest_path = 256;

bool consists_of(std::string_view text, std::string_view characters) {
  return text.find_first_not_of(characters) == std::string_view::npos;
}

/// One, or a list or range of them.
bool is_numbers(std::string_view text) { return consists_of(text, "0123456789+-.e,: []{}()"); }

template <typename Test>
std::size_t longest_run_of(std::string_view word, Test test) {
  std::size_t longest = 0;
  std::size_t run = 0;
  for (const char c : word) longest = std::max(longest, run = test(c) ? run + 1 : 0);
  return longest;
}

bool is_consonant(char c) { return (is_lower(c) || is_upper(c)) && !consists_of({&c, 1}, "aeiouyAEIOUY"); }

/// Each capital begins a syllable, but for an abbreviation at the end.
bool is_camel_case(std::string_view word) {
  for (std::size_t i = 0; i + 3 < word.size(); ++i) {
    if (is_upper(word[i]) && !(is_lower(word[i + 1]) && is_lower(word[i + 2]))) return false;
  }
  return true;
}

}  // namespace

bool is_plain_word(std::string_view word) {
  if (word.size() > longest_word || !std::ranges::all_of(word, is_alphanumeric) ||
      longest_run_of(word, is_consonant) > most_consonants_in_a_row ||
      changes_of_kind(word) > std::max<std::size_t>(2, word.size() / 4) ||
      std::max(longest_run_of(word, is_lower), longest_run_of(word, is_upper)) > longest_short_word)
    return false;
  const bool is_short = word.size() <= longest_short_word && std::ranges::count_if(word, is_upper) <= few_capitals;
  if (std::ranges::any_of(word, is_digit)) return is_short;
  return is_short || std::ranges::none_of(word, is_lower) || is_camel_case(word);
}

bool is_harmless(std::string_view text) {
  if (is_numbers(text)) return text.size() <= longest_name;
  const bool is_path = text.find('/') != std::string_view::npos;
  if (text.size() > (is_path ? longest_path : longest_name) || without_secrets(text) != text) return false;
  // As base64 does.
  if (text.ends_with('=')) return false;
  // Any other colon may stand between a user and a password.
  for (const std::string_view start : {"cuda:", "localhost:", "ray::", "+"}) {
    if (text.starts_with(start)) text.remove_prefix(start.size());
  }
  std::string words(text);
  std::ranges::replace_if(words, [](char c) { return consists_of({&c, 1}, "/._-,=~$*[]{}"); }, '/');
  return std::ranges::all_of(split(words, '/'), is_plain_word);
}

}  // namespace repro
