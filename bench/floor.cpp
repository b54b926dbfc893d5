#include "floor.hpp"

#include "common/system.hpp"
#include "digest/digest.hpp"
#include "log/writer.hpp"

namespace {

struct Log {
  Log() {
    writer.open("floor.h5", "main", draft);
    writer.publish(repro::random_id() + ".h5", /*overwrite=*/false);
  }

  repro::log::Writer writer;
  repro::log::Draft draft;
  repro::log::Writer::StoredKey key = writer.store({});
  repro::log::SketchRow total{};
};

// Never destroyed, since HDF5 shuts down first.
Log& the_log() {
  static auto* const log = new Log;
  return *log;
}

}  // namespace

void floor_hash(const Memory* tensors, std::size_t count, bool with_sketch) {
  using repro::digest::Hasher;
  auto& log = the_log();
  const repro::digest::PlainArithmetic guard;
  for (const auto& [data, bytes] : std::span(tensors, count)) {
    const std::int64_t size = bytes / 4;
    Hasher hasher(repro::digest::float32, {&size, 1}, {with_sketch ? std::optional(1) : std::nullopt, false, true});
    hasher.add({static_cast<const std::byte*>(data), static_cast<std::size_t>(bytes)});
    const auto summary = hasher.finish(guard);
    repro::log::Writer::add(log.draft, log.key, summary.digest);
    if (summary.sketch) log.total.sketch += *summary.sketch;
  }
}

void floor_commit() {
  auto& log = the_log();
  log.draft.sketches.push_back(log.total);
  log.writer.commit(log.draft);
}
