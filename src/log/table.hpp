// Append-only datasets of fixed-size rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "log/format.hpp"
#include "log/hdf5.hpp"
#include "log/read_cache.hpp"

namespace repro::log {

struct RawFile;

/// A live table grows in place in its file, unfiltered, as SWMR needs. A packed one is compressed, but for the
/// commits, which are mostly hashes and are read several times over.
struct Storage {
  RawFile* live = nullptr;
};
inline constexpr Storage packed{};

template <typename Row>
class Table {
 public:
  /// Creates the table.
  Table(hid_t group, const char* name, Storage storage);
  /// Opens the table, and refuses one that is laid out otherwise or reaches outside the file.
  Table(hid_t group, const char* name, std::shared_ptr<const ReadGroup> place);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  void append(std::span<const Row> rows);
  /// Hands what was appended to the operating system.
  void flush();
  [[nodiscard]] std::vector<Row> read(std::uint64_t begin, std::uint64_t end) const;

 private:
  void extend(std::uint64_t size);
  void write(std::uint64_t at, std::span<const Row> rows);
  void add_chunks();
  void append_within_chunk(std::span<const Row> rows);

  std::uint64_t size_ = 0;
  std::unique_ptr<ReadDataset> source_;  // of a table that is read

  // Of one that is written.
  Handle type_;
  Handle dataset_;
  RawFile* live_ = nullptr;
  std::vector<std::optional<std::uint64_t>> chunk_addresses_;  // the one that is being filled comes last
  bool unflushed_ = false;
};

/// The tables of one stream.
struct Tables {
  template <typename Where>
  Tables(hid_t group, const Where& where)
      : commits(group, "commits", where),
        text(group, "text", where),
        keys(group, "keys", where),
        entries(group, "entries", where),
        sketches(group, "sketches", where) {}

  Table<CommitRow> commits;  // opened first: a live writer adds to it last, so the others then hold all that it names
  Table<char> text;
  Table<KeyRow> keys;
  Table<EntryRow> entries;
  Table<SketchRow> sketches;
};

}  // namespace repro::log
