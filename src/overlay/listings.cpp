#include "overlay/listings.hpp"

#include <dirent.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>

namespace repro::overlay {
namespace {

std::string record_of(const Listed& listed, std::int64_t next_offset) {
  constexpr auto header = offsetof(dirent64, d_name);
  dirent64 entry{};
  entry.d_ino = listed.inode;
  entry.d_off = next_offset;
  entry.d_reclen = ((header + listed.name.size()) / alignof(dirent64) + 1) * alignof(dirent64);
  entry.d_type = listed.type;
  auto record = std::string(bytes_of(entry).substr(0, header)) + listed.name;
  record.resize(entry.d_reclen);
  return record;
}

}  // namespace

void Listings::read(Request& request, const View& view) {
  const int descriptor = request.number(0);
  const auto real = request.thread.path_of(descriptor);
  const auto folder = view.seen_as(real);
  const bool is_ours = view.has_own_listing(folder);
  if (!is_ours && listings_.empty()) return;

  auto offset = request.thread.offset_of(descriptor);
  if (offset == 0 && is_ours) {
    offset = next_offset_;
    const auto& made = listings_[offset] = {real, view.list(folder)};
    next_offset_ += std::ssize(made.entries) + 1;
  }
  // One that the kernel has begun goes on there.
  if (offset >= next_offset_ || listings_.empty() || offset < listings_.begin()->first) return;
  auto& [first, listing] = *std::prev(listings_.upper_bound(offset));
  if (!is_ours && listing.real != real) return;

  std::string records;
  const auto room = static_cast<std::uint32_t>(request.thread.argument(2));
  for (; offset - first < std::ssize(listing.entries); ++offset) {
    const auto record = record_of(listing.entries[offset - first], offset + 1);
    if (records.size() + record.size() > room && records.empty()) throw Failure{EINVAL};
    if (records.size() + record.size() > room) break;
    records += record;
  }
  if (records.empty()) {
    listing.entries = std::vector<Listed>();
    request.answer(0);
    return;
  }
  request.thread.write(request.thread.argument(1), records);
  request.set_call(SYS_lseek);
  request.set_argument(1, offset);
  request.set_argument(2, SEEK_SET);
  request.after = [size = std::ssize(records)](long sought) { return sought < 0 ? sought : size; };
}

}  // namespace repro::overlay
