#include "compare/excerpt.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "common/system.hpp"
#include "digest/digest.hpp"
#include "digest/mix.hpp"
#include "log/run.hpp"
#include "repro/error.hpp"

namespace repro::compare {
namespace {

log::Key lead(log::Channel channel, log::Kind kind, std::string_view name, std::string_view text = {}) {
  log::Key key;
  key.channel = channel;
  key.kind = kind;
  key.lead = true;
  key.name = name;
  key.text = text;
  return key;
}

std::filesystem::path temporary_folder() {
  const auto given = environment_variable("TMPDIR");
  return given.empty() ? "/tmp" : given;
}

}  // namespace

Excerpt::Scratch::Scratch() : path(temporary_folder() / fmt::format("repro-{}.h5", random_id())) {}

Excerpt::Scratch::~Scratch() { unlink(path.c_str()); }

Excerpt::Excerpt(const log::Segment& source, std::string_view name) : source_(&source) {
  const auto id = fmt::format("{}/{}", source.header("id"), name);
  for (const auto& entry : source.record(-1).entries) {
    log::Key key = *entry.key;
    if (key.channel != log::Channel::header || key.name == "ops") continue;
    if (key.name == "id") key.text = id;
    add(key, digest::hash_text(key.text));
  }
  try {
    writer_.open(file_.path, source.header("role"), draft_);
    if (!writer_.publish(file_.path, /*overwrite=*/false)) throw Error("it exists");
  } catch (const Error& error) {
    throw Error(fmt::format("cannot create {}: {}. Set TMPDIR to a folder that is writable and has space.",
                            file_.path.string(), error.what()));
  }
}

void Excerpt::add(const log::Key& key, std::uint64_t value) {
  writer_.add(draft_, key, value);
  if (key.channel == log::Channel::weight && !key.lead)
    weights_[std::string(key.name)] = digest::fold(digest::hash_text(key.name), value);
}

void Excerpt::copy(const log::Record& record, const log::Entry& entry, const log::Key& key) {
  add(key, entry.value);
  // A sketch's signs follow from the name, so under another name it would compare with nothing.
  if (const auto* sketch = log::is_bulky(key.channel) ? nullptr : record.sketch(entry))
    draft_.sketches.emplace_back(*sketch).entry = static_cast<std::uint32_t>(draft_.entries.size() - 1);
  for (auto i = entry.index + 1; i < record.entries.size() && record.entries[i].key->kind > log::Kind::unhashed; ++i) {
    log::Key detail = *record.entries[i].key;
    detail.name = key.name;
    add(detail, record.entries[i].value);
  }
  // The source says this once, perhaps in a step that is not copied.
  if (key.channel == log::Channel::rng && source_->draws_from(key.name) && generators_.insert(entry.key->name).second)
    add(lead(log::Channel::rng, log::Kind::drawn, key.name), 0);
}

void Excerpt::commit(log::RecordKind kind, std::int64_t step) {
  const auto& changes = source_->environment_changes();
  for (; changes_copied_ < changes.size() && changes[changes_copied_].step <= step; ++changes_copied_) {
    const auto& change = changes[changes_copied_];
    add(lead(log::Channel::environment, log::Kind::text, change.key, change.value), digest::hash_text(change.value));
  }
  const auto like = source_->commit(step);
  auto& row = draft_.commit;
  row.kind = kind;
  row.flags |= like.flags & log::is_cut;
  row.optimizer_step = kind == log::RecordKind::step ? like.optimizer_step : 0;
  for (const auto& [name, term] : weights_) row.weights += term;
  try {
    writer_.commit(draft_);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot write {}: {}. Set TMPDIR to a folder with space for a copy of the log.",
                            file_.path.string(), error.what()));
  }
}

std::shared_ptr<const log::Segment> Excerpt::finish() {
  writer_.close();
  return log::read_run(file_.path).streams.at(0).segments.at(0);
}

}  // namespace repro::compare
