#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "log/launch.hpp"
#include "log/segment.hpp"

namespace repro::log {

struct FileContents {
  std::vector<std::shared_ptr<const Segment>> segments;  // these keep the file open
  std::vector<Launch> launches;
};

/// Opens a log file, whether live, killed or packed. Each way of not being one gets its own message.
FileContents read_log_file(const std::filesystem::path& path, const std::shared_ptr<KeyPool>& pool,
                           const Progress& progress);

/// Ties a packed file's list of launches to its streams, so that neither can be lost unnoticed.
std::int64_t contents_checksum(std::string_view launches, const std::vector<std::string>& groups);

}  // namespace repro::log
