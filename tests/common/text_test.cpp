#include "common/secrets.hpp"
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

TEST_CASE("secrets on a command line are masked") {
  const Names arguments =
      GENERATE(Names{"--api-key", "hunter2"}, Names{"--token=hunter2"}, Names{"HF_TOKEN=hunter2"},
               Names{"db.password=hunter2"}, Names{"https://me:hunter2@example.org/x"},
               Names{"https://example.org/?a=1&access_token=hunter2"}, Names{"-c", "train --secret hunter2"},
               Names{R"({"apiKey": "hunter2"})"}, Names{"-H", "Authorization: Bearer hunter2"},
               Names{"hf_hunter2hunter2hunter2"}, Names{"hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"});
  CHECK_THAT(masked_command(arguments), !ContainsSubstring("hunter2") && ContainsSubstring("***"));
}

TEST_CASE("ordinary arguments are kept, quoted for a shell") {
  CHECK(masked_command({"./train", "--max-tokens", "512", "--tokenizer=gpt2", "it's"}) ==
        R"(./train --max-tokens 512 --tokenizer=gpt2 'it'\''s')");
}

}  // namespace repro::test
