#pragma once

#include "overlay/request.hpp"

namespace repro::overlay {

/// Answers the reading of folders that the run has added to or taken from. How far a listing has been read is kept as
/// the descriptor's offset, so that copies of it, seeking and rewinding work as ever.
class Listings {
 public:
  void read(Request& request, const View& view);

 private:
  struct Listing {
    std::string real;
    std::vector<Listed> entries;  // none once it has been read to its end
  };

  // By their first offsets. These are beyond those that file systems count up to, and among their hashes all but
  // unknown.
  std::map<std::int64_t, Listing> listings_;
  std::int64_t next_offset_ = std::int64_t{1} << 30;
};

}  // namespace repro::overlay
