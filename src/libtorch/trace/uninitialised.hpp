#pragma once

#include <ATen/core/Tensor.h>

#include <mutex>
#include <unordered_map>

namespace repro::trace {

/// Which tensors hold garbage. Hashing it would make any two runs differ.
class Uninitialised {
 public:
  void add(const at::Tensor& tensor) {
    if (tensor.has_storage()) add(tensor.storage());
  }

  void add(const c10::Storage& storage) {
    const std::scoped_lock lock(mutex());
    if (storages_.size() >= purge_at_) {
      std::erase_if(storages_, [](const auto& item) { return item.second.alive.expired(); });
      purge_at_ = 2 * storages_.size() + 1024;
    }
    storages_.insert_or_assign(storage.unsafeGetStorageImpl(), Storage{storage.getWeakStorageImpl(), storage.nbytes()});
  }

  bool holds(const at::Tensor& tensor) {
    const std::scoped_lock lock(mutex());
    return tensor.has_storage() && storages_.contains(tensor.storage().unsafeGetStorageImpl());
  }

  /// A storage counts as initialised once as many bytes have been written to it as it has.
  void note_written(const at::Tensor& tensor) {
    const std::scoped_lock lock(mutex());
    const auto found = tensor.has_storage() ? storages_.find(tensor.storage().unsafeGetStorageImpl()) : storages_.end();
    if (found == storages_.end()) return;
    const auto bytes = static_cast<std::size_t>(tensor.numel() * tensor.element_size());
    if (bytes >= found->second.unwritten) {
      storages_.erase(found);
    } else {
      found->second.unwritten -= bytes;
    }
  }

  static std::mutex& mutex() {
    static std::mutex shared;
    return shared;
  }

 private:
  struct Storage {
    c10::weak_intrusive_ptr<c10::StorageImpl> alive;  // keeps the address taken, and lets the memory go
    std::size_t unwritten;
  };

  std::unordered_map<const c10::StorageImpl*, Storage> storages_;
  std::size_t purge_at_ = 1024;
};

}  // namespace repro::trace
