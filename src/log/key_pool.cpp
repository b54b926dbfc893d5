#include "log/key_pool.hpp"

#include "digest/digest.hpp"
#include "digest/mix.hpp"

namespace repro::log {

std::size_t KeyPool::Hash::operator()(const StoredKey& key) const {
  return digest::fold(digest::fold(key.traits.identity, digest::hash_text(key.text)), digest::hash_text(key.layout));
}

const StoredKey& KeyPool::add(Key key) {
  StoredKey stored{key, traits_of(key)};
  if (const auto known = keys_.find(stored); known != keys_.end()) return *known;
  for (auto* part : {&stored.name, &stored.dtype, &stored.shape, &stored.layout, &stored.text})
    *part = *texts_.emplace(*part).first;
  stored.place = digest::fold(digest::hash_text(key.name), static_cast<std::uint64_t>(key.channel));
  stored.counter = &counters_[stored.place + (key.lead ? 1 : 0) + (key.marks & mark::apart)];
  return *keys_.insert(stored).first;
}

}  // namespace repro::log
