#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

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

  using Block = std::vector<const StoredKey*>;
  /// Likewise, a stretch of some segment's keys.
  const Block& add(const Block& block) { return *blocks_.insert(block).first; }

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
  std::set<Block> blocks_;
};

/// The keys of one segment, in blocks that it shares with the other ranks.
class KeyList {
 public:
  const StoredKey& add(KeyPool& pool, const Key& key);
  /// Gives up the room for more. Nothing may be added afterwards.
  void close(KeyPool& pool);

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const StoredKey& operator[](std::size_t index) const {
    const auto block = index / block_size;
    return *(block < shared_.size() ? *shared_[block] : own_)[index % block_size];
  }

 private:
  static constexpr std::size_t block_size = 32;

  std::vector<const KeyPool::Block*> shared_;
  KeyPool::Block own_;
  std::size_t size_ = 0;
};

}  // namespace repro::log
