// Times a plain read of 512 MiB and the digest of it, in turns. Each line has a name and seconds.
#include <chrono>
#include <cstdio>
#include <numeric>
#include <vector>

#include "digest/digest.hpp"

namespace {

namespace digest = repro::digest;

volatile std::uint64_t sink = 0;

template <typename Work>
void report(const char* name, Work work) {
  const auto start = std::chrono::steady_clock::now();
  sink = work();
  std::printf("%s %g\n", name, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace

int main() {
  // Floats near 1, two in a word.
  std::vector<std::uint64_t> words(std::size_t{64} << 20);
#pragma omp parallel for
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = 0x3F8000003F800000 + i % 1'000'003;
  const auto hash = [&](const digest::Extras& extras) {
    digest::Hasher hasher(digest::float32, std::array{std::ssize(words) * 2}, extras);
    hasher.add(std::as_bytes(std::span(words)));
    return hasher.finish().digest;
  };
  for (int round = 0; round < 15; ++round) {
    report("read", [&] { return std::accumulate(words.begin(), words.end(), std::uint64_t{0}); });
    report("digest", [&] { return hash({}); });
    report("sketch", [&] { return hash({.sketch_key = 1}); });
    report("threads", [&] { return hash({.sketch_key = 1, .in_parallel = true}); });
  }
}
