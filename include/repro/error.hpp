#pragma once

#include <stdexcept>

/// Marks what the shared libraries export; everything else in them is hidden.
#define REPRO_API __attribute__((visibility("default")))

namespace repro {

/// The only exception that repro-audit throws. Its message names the file, the cause and the remedy.
class REPRO_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace repro
