// What may stand in a public bug report as it is. All else is stored as a digest.
#pragma once

#include <string_view>

namespace repro {

/// Such as `lr`, `resnet50` or `CosineAnnealingLR`, and not `s3cr3t`. It holds only letters and digits.
bool is_plain_word(std::string_view word);

/// Numbers, a few plain words with no space between them, or a path of such words.
bool is_harmless(std::string_view text);

}  // namespace repro
