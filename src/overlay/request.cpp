#include "overlay/request.hpp"

#include <fcntl.h>

namespace repro::overlay {

Asked Request::asked(std::string text, int folder, bool changes) const {
  const bool is_relative = !text.empty() && !text.starts_with('/');
  return {thread.id(), is_relative ? thread.path_of(folder) : "", std::move(text), call.follows, changes};
}

Asked Request::asked(PathArguments path, bool changes) const {
  const int folder = path.folder < 0 ? AT_FDCWD : number(path.folder);
  const auto address = thread.argument(path.text);
  auto text = address == 0 ? "" : thread.text_at(address);
  // The flags of these have other meanings.
  if (call.use == Use::open || call.use == Use::rename) return asked(std::move(text), folder, changes);

  const bool means_the_descriptor = address == 0 || (flags() & AT_EMPTY_PATH) != 0 || call.use == Use::read_link;
  if (text.empty() && means_the_descriptor && path.folder >= 0)
    return {thread.id(), "", thread.link_to(folder), /*follows=*/true, changes};
  auto whole = asked(std::move(text), folder, changes);
  if (flags() & AT_SYMLINK_NOFOLLOW) whole.follows = false;
  return whole;
}

std::uint64_t Request::hand_over(std::string_view bytes) {
  if (scratch_ == 0) throw NeedsScratch();
  const auto address = scratch_ + used_;
  used_ += (bytes.size() / sizeof address + 1) * sizeof address;
  if (used_ > scratch_size) throw Failure{E2BIG};
  thread.write(address, std::string(bytes) + '\0');
  return address;
}

void Request::set_argument(int index, std::uint64_t value) {
  thread.set_argument(index, value);
  is_changed = true;
}

void Request::set_call(long number) {
  thread.set_call(number);
  is_changed = true;
}

void Request::send_to(const std::string& real) { set_argument(call.path.text, hand_over(for_kernel(real))); }

}  // namespace repro::overlay
