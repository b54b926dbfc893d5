// What nearly every test file needs.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "common/system.hpp"
#include "common/text.hpp"
#include "support/logs.hpp"
#include "support/process.hpp"

namespace repro::test {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

/// The value, or a failed test where there is none.
template <typename Value>
const Value& the(const std::optional<Value>& value) {
  if (!value) throw std::logic_error("there is no value");
  return *value;
}

inline void need_h5py() {
  if (run({REPRO_PYTHON, "-c", "import h5py"}).status != 0) SKIP("this needs a Python with h5py");
}

}  // namespace repro::test
