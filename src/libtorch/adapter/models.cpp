#include "libtorch/adapter/models.hpp"

#include <algorithm>
#include <unordered_set>

namespace repro::libtorch {

bool HeldModel::look() {
  if (!layout && members.empty()) {
    for (const auto& tensor : tensors_) members.push_back({"", handle_of(tensor), false});
    return true;
  }
  if (!layout || std::exchange(revision_, layout->revision()) == layout->revision()) return false;
  // The old list lives to the end of this, so that a tensor which only we hold is not lost.
  const auto before = std::exchange(tensors_, {});
  std::unordered_set<record::Handle> own;
  for (const auto& tensor : before) own.insert(handle_of(tensor));
  std::unordered_set<record::Handle> listed;
  std::vector<Member> found;
  for (const auto& slot : layout->slots()) {
    auto tensor = slot.tensor.lock();
    const auto* handle = handle_of(tensor);
    if (!tensor.defined() || (!own.contains(handle) && is_taken_(handle)) || !listed.insert(handle).second) continue;
    found.push_back({slot.name, handle, slot.is_buffer});
    tensors_.push_back(std::move(tensor));
  }
  members = std::move(found);
  return true;
}

bool HeldModel::is_dropped(const std::function<bool(const at::Tensor&)>& is_held_twice) const {
  if (layout && layout->is_owned()) return false;
  return !tensors_.empty() && std::ranges::all_of(tensors_, [&](const at::Tensor& it) {
    return it.use_count() == 1 || (it.use_count() == 2 && is_held_twice && is_held_twice(it));
  });
}

}  // namespace repro::libtorch
