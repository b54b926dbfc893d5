#pragma once

#include <filesystem>
#include <memory>

#include "log/hdf5.hpp"
#include "log/replacing.hpp"

namespace repro::log {

struct RawFile;

/// A new log file. It is written under a temporary name until `publish`, and removed if that never comes.
/// Errors name the cause only: callers know what the file is for.
class OutputFile {
 public:
  /// `path` is where it will be published, and decides the folder.
  explicit OutputFile(const std::filesystem::path& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  [[nodiscard]] hid_t root() const { return file_; }
  [[nodiscard]] hid_t streams() const { return streams_; }
  [[nodiscard]] RawFile* raw() const { return raw_.get(); }

  /// From here on a kill leaves a readable file, and no object may be added.
  void start_live_writing();
  /// Returns false where the name is taken and `overwrite` is not set.
  bool publish(const std::filesystem::path& path, bool overwrite);
  /// Throws where any write so far has failed.
  void check_writes() const;
  /// Call once the tables are closed. `durable` waits until the data is on the disk.
  void close(bool durable);

 private:
  std::filesystem::path temporary_;
  std::optional<UseMark> in_use_;
  std::shared_ptr<RawFile> raw_;
  Handle driver_;
  Handle file_;
  Handle streams_;
};

}  // namespace repro::log
