// The least that recording takes: hashing tensors whose places are known, and one record in a log. It finds nothing,
// checks nothing, and has no names or settings.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

/// Whatever it holds is taken for floats.
struct Memory {
  const void* data;
  std::int64_t bytes;
};

[[gnu::visibility("default")]] void floor_hash(const Memory* tensors, std::size_t count, bool with_sketch);
/// Writes to a new file in the current folder.
[[gnu::visibility("default")]] void floor_commit();
}
