// The system calls that name a file or change one, and the filter that stops a thread at them.
#pragma once

#include <cstdint>

namespace repro::overlay {

enum class Use : std::uint8_t {
  look,
  stat,
  read_link,
  run,
  open,
  create,  // as `open` does with the flags of a new file
  truncate,
  alter,       // its permissions, owner, times or attributes
  alter_open,  // likewise, by a descriptor
  make_folder,
  make,
  unlink,
  remove_folder,
  rename,
  link,
  list,
  working_folder,
  bind,
  connect,
  escape,  // after which we would not know what a path means
};

/// Which arguments hold what; -1 for none.
struct PathArguments {
  int folder = -1;
  int text = -1;
};

struct Call {
  long number;
  Use use;
  PathArguments path{};
  int flags = -1;
  bool follows = true;  // a link at the path's end, unless the flags say otherwise
  PathArguments second{};
  long twin = 0;  // of `alter_open`: the call that takes the same arguments after a path
};

/// Null for a call that the filter lets through.
const Call* find_call(long number);

/// For the calling thread and all that it starts, for good. Returns 0 or the error number.
int install_filter();

}  // namespace repro::overlay
