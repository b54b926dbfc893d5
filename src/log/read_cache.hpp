// HDF5 takes over half a megabyte for each open file, and a cache for each open dataset, while a run may have thousands
// of both. So only the datasets that were used last stay open, with their files. Use these within an Hdf5Scope.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

#include "log/hdf5.hpp"

namespace repro::log {

struct RawFile;

/// A file that is being read. It keeps its descriptor, and so can be read to the end though it is removed or replaced.
class ReadFile {
 public:
  struct Opened {
    Handle driver;
    Handle file;
  };

  /// Takes over the descriptor.
  ReadFile(std::filesystem::path path, int descriptor);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// HDF5 has the file open for as long as anyone holds this.
  std::shared_ptr<const Opened> open();

 private:
  std::filesystem::path path_;
  std::shared_ptr<RawFile> raw_;
  std::weak_ptr<const Opened> opened_;
};

/// A group of such a file, by its path from the root.
struct ReadGroup {
  std::shared_ptr<ReadFile> file;
  std::string path;
};

class ReadDataset {
 public:
  ReadDataset(std::shared_ptr<const ReadGroup> group, const char* name, std::size_t cache_bytes);
  ~ReadDataset();
  ReadDataset(const ReadDataset&) = delete;
  ReadDataset& operator=(const ReadDataset&) = delete;

  struct Opened {
    std::shared_ptr<const ReadFile::Opened> file;
    Handle dataset;
    Handle type;
  };
  /// Valid for as long as the caller holds the Hdf5Scope, and opens no other.
  const Opened& open();

 private:
  std::shared_ptr<const ReadGroup> group_;
  const char* name_;
  std::size_t cache_bytes_;
  std::unique_ptr<const Opened> opened_;
};

}  // namespace repro::log
