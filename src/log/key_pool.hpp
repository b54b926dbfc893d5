#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "log/format.hpp"

namespace repro::log {

struct StoredKey : Key {
  KeyTraits traits;
  std::uint64_t place = 0;           // stands for the channel and name
  std::uint32_t* counter = nullptr;  // the pool's scratch space, for numbering the repeats at this place
};

/// The keys of a run that is being read, each once, since all of its ranks have nearly the same. So only one thread at
/// a time may read a run.
class KeyPool {
 public:
  /// The result and its texts live as long as the pool.
  const StoredKey& add(Key key);

 private:
  struct Hash {
    std::size_t operator()(const StoredKey& key) const;
  };
  struct Equal {
    bool operator()(const Key& a, const Key& b) const { return a == b; }
  };

  std::unordered_set<std::string> texts_;
  std::unordered_set<StoredKey, Hash, Equal> keys_;
  std::unordered_map<std::uint64_t, std::uint32_t> counters_;
};

}  // namespace repro::log
