// What is taken for a secret, and so is neither stored nor compared.
#pragma once

#include <string>
#include <string_view>

namespace repro {

inline constexpr std::string_view secret_mark = "***";

/// Whether text under this name is one. `--api-key` and `HF_TOKEN` say so; `--max-tokens` and `eos_token` don't.
bool names_secret(std::string_view name);

/// Whether even a number under this name is one. `password` says so; `token` doesn't.
bool names_secret_number(std::string_view name);

/// With the mark in place of the credentials in a URL, what follows a secret's name, and words that look like keys.
/// It misses some, so it decides what is compared, and `is_harmless` decides what is stored.
std::string without_secrets(std::string_view text);

}  // namespace repro
