#include "support/testing.hpp"

namespace repro::test {

TEST_CASE("control characters and bad bytes are escaped, and other scripts are kept") {
  CHECK(printable("a\x1b[31m\n") == "a\\x1b[31m\\x0a");
  CHECK(printable("重み.é") == "重み.é");
  CHECK(printable("\xff\xc0\x80") == "\\xff\\xc0\\x80");
  CHECK(printable("\xc2\x9b") == "\\u009b");
  CHECK(printable("\xe2\x82") == "\\xe2\\x82");
}

TEST_CASE("a pattern matches whole names, with only * and ? special") {
  CHECK(matches_glob("*.running_*", "norm.running_var"));
  CHECK(matches_glob("fc?.bias", "fc1.bias"));
  CHECK(matches_glob("x[0]", "x[0]"));
  CHECK(matches_glob("*a*a", "banana"));
  CHECK_FALSE(matches_glob("fc1", "fc1.bias"));
  CHECK_FALSE(matches_glob("*.bias", "fc1.bias2"));
}

}  // namespace repro::test
