// Fuzzes all that reads a log's rows, up to each form of the report.
//
// Random bytes would never pass a checksum. So the input is a list of edits to one of the real logs in ./logs, whose
// checksums are then made right again.
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "common/system.hpp"
#include "log/output_file.hpp"
#include "log/run.hpp"
#include "log/segment_file.hpp"
#include "log/table.hpp"
#include "report/overview.hpp"
#include "report/render.hpp"

namespace repro {
namespace {

namespace fs = std::filesystem;

struct Rows {
  std::vector<log::CommitRow> commits;
  std::vector<char> text;
  std::vector<log::KeyRow> keys;
  std::vector<log::EntryRow> entries;
  std::vector<log::SketchRow> sketches;
};

struct Choices {
  std::uint8_t edited;
  std::uint8_t other;
  std::uint8_t options;
};

struct Edit {
  std::uint8_t table;
  std::uint8_t width;
  std::uint8_t column;
  std::uint8_t adds;
  std::uint32_t row;
  std::uint64_t value;
};

std::vector<std::pair<fs::path, Rows>> real_logs() {
  std::vector<std::pair<fs::path, Rows>> logs;
  for (const auto& item : fs::directory_iterator("logs")) {
    const auto run = log::read_run(item.path());
    const auto& tables = dynamic_cast<const log::SegmentFile&>(*run.streams.at(0).segments.at(0)).tables();
    const auto all = [](const auto& table) { return table.read(0, table.size()); };
    logs.emplace_back(item.path(), Rows{all(tables.commits), all(tables.text), all(tables.keys), all(tables.entries),
                                        all(tables.sketches)});
  }
  std::ranges::sort(logs, {}, [](const auto& one) { return one.first; });
  return logs;
}

template <typename Value>
Value take(std::string_view& bytes) {
  Value value{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof value));
  return value;
}

template <typename Row>
void change(std::vector<Row>& rows, const Edit& edit) {
  const auto width = std::min<std::size_t>(1U << (edit.width % 4), sizeof(Row));
  auto* field = reinterpret_cast<char*>(&rows[edit.row % rows.size()]) + edit.column % (sizeof(Row) / width) * width;
  std::uint64_t value = 0;
  std::memcpy(&value, field, width);
  value = edit.adds % 2 == 0 ? edit.value : value + edit.value % 5 - 2;
  std::memcpy(field, &value, width);
}

template <typename Row>
std::span<const Row> part(const std::vector<Row>& rows, std::uint64_t from, std::uint64_t to) {
  return from <= to && to <= rows.size() ? std::span(rows).subspan(from, to - from) : std::span<const Row>();
}

void seal(Rows& rows) {
  log::CommitRow last{};
  for (auto& row : rows.commits) {
    const auto text = part(rows.text, last.text_end, row.text_end);
    row.keys_checksum = log::checksum_of(part(rows.keys, last.keys_end, row.keys_end), {text.data(), text.size()});
    const auto entries = log::checksum_of(part(rows.entries, last.entries_end, row.entries_end),
                                          part(rows.sketches, last.sketches_end, row.sketches_end));
    if (std::exchange(row.entries_checksum, entries) != entries) {
      ++row.summary;
      ++row.exact;
    }
    row.checksum = log::checksum_of(row, last.checksum);
    last = row;
  }
}

void write(const Rows& rows, const fs::path& path) {
  log::OutputFile file(path);
  {
    const log::Hdf5Scope scope;
    log::Tables tables(log::create_group(file.streams(), "main"), log::Storage{file.raw()});
    tables.commits.append(rows.commits);
    tables.text.append(rows.text);
    tables.keys.append(rows.keys);
    tables.entries.append(rows.entries);
    tables.sketches.append(rows.sketches);
  }
  file.close(/*durable=*/false);
  file.publish(path, /*overwrite=*/true);
}

void examine(const fs::path& edited, const fs::path& other, unsigned choice) try {
  DiffOptions options;
  if (choice & 1U) options.ignore = {"nothing"};
  if (choice & 2U) options.tolerance = Tolerance{0.5};
  if (choice & 4U) options.offset = 8;
  const auto examination = diagnose::examine({choice & 8U ? edited : other}, {{choice & 8U ? other : edited}}, options,
                                             choice & 16U ? diagnose::With::chart : diagnose::With::report);
  report::render(examination, static_cast<report::Format>((choice >> 5) % report::format_names.size()));
  report::as_screen(examination, false, "with --verbose");
  if (choice % 4 != 0) return;
  const auto overview = diagnose::examine_alone(log::read_run(edited), {});
  report::overview_text(overview, true, false);
  report::overview_json(overview);
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): a clear refusal is a right answer, and no other exception is
}

void try_edits(std::string_view bytes) {
  static const auto logs = real_logs();
  static const auto path = fs::temp_directory_path() / ("repro-fuzz-" + random_id() + ".h5");
  const auto choices = take<Choices>(bytes);
  auto rows = logs.at(choices.edited % logs.size()).second;
  while (!bytes.empty()) {
    const auto edit = take<Edit>(bytes);
    if (edit.table % 5 == 0) change(rows.entries, edit);
    if (edit.table % 5 == 1) change(rows.commits, edit);
    if (edit.table % 5 == 2) change(rows.keys, edit);
    if (edit.table % 5 == 3) change(rows.text, edit);
    if (edit.table % 5 == 4) change(rows.sketches, edit);
  }
  seal(rows);
  write(rows, path);
  examine(path, logs[choices.other % logs.size()].first, choices.options);
  unlink(path.c_str());
}

}  // namespace
}  // namespace repro

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  repro::try_edits({data, size});
  return 0;
}
