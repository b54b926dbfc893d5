#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "log/segment.hpp"
#include "log/writer.hpp"

namespace repro::compare {

/// Chosen entries of a stream, under other names, as a stream of their own. It lies in a temporary file that has no
/// name once it is written, so that memory stays flat.
class Excerpt {
 public:
  /// The source must outlive it.
  Excerpt(const log::Segment& source, std::string_view name);

  /// Adds the entry under `key`, with the leads that describe it.
  void copy(const log::Record& record, const log::Entry& entry, const log::Key& key);
  void add(const log::Key& key, std::uint64_t value);
  /// Closes a record that is like the source's `step`, with the environment as it was then.
  void commit(log::RecordKind kind, std::int64_t step);

  [[nodiscard]] std::shared_ptr<const log::Segment> finish();

 private:
  struct Scratch {
    ~Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    Scratch();

    std::filesystem::path path;
  };

  const log::Segment* source_;
  Scratch file_;
  log::Writer writer_;
  log::Draft draft_;
  std::size_t changes_copied_ = 0;
  std::map<std::string, std::uint64_t, std::less<>> weights_;
  std::set<std::string_view> generators_;
};

}  // namespace repro::compare
