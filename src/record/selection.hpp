#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "log/pattern.hpp"
#include "record/options.hpp"

namespace repro::record {

/// Applies --include and --exclude.
class Selection {
 public:
  Selection() = default;
  explicit Selection(const Options& options);

  bool takes(log::Channel channel, std::string_view name);

 private:
  std::vector<log::Pattern> include_;
  std::vector<log::Pattern> exclude_;
  std::unordered_map<std::uint64_t, bool> decided_;
};

}  // namespace repro::record
