#include "record/transplant.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "common/system.hpp"
#include "common/text.hpp"

namespace repro::record {
namespace {

constexpr char field_end = '\x1f';
constexpr char suspect_end = '\x1e';
constexpr std::array<std::string_view, 3> part_names{"show", "give", "take"};

auto texts_of(auto& it) {
  return std::array{&it.path, &it.kind, &it.cause,   &it.what,    &it.a,
                    &it.b,    &it.save, &it.save_at, &it.restore, &it.restore_at};
}

}  // namespace

std::map<std::string, std::string> TransplantPlan::as_variables() const {
  return {{"REPRO_RECORD_TRANSPLANT", folder.string()},
          {"REPRO_RECORD_TRANSPLANT_PART", std::string(part_names.at(static_cast<std::size_t>(part)))},
          {"REPRO_RECORD_TRANSPLANT_STEP", std::to_string(step)}};
}

std::optional<TransplantPlan> TransplantPlan::find() {
  const auto* name = std::ranges::find(part_names, environment_variable("REPRO_RECORD_TRANSPLANT_PART"));
  if (name == part_names.end()) return std::nullopt;
  return TransplantPlan{environment_variable("REPRO_RECORD_TRANSPLANT"), static_cast<Part>(name - part_names.begin()),
                        std::strtoll(environment_variable("REPRO_RECORD_TRANSPLANT_STEP").c_str(), nullptr, 10)};
}

std::filesystem::path TransplantPlan::file(const std::string& name) const {
  return folder / fmt::format("{}.{}", name, std::strtol(environment_variable("RANK").c_str(), nullptr, 10));
}

bool TransplantPlan::report(const Suspect& suspect) const {
  auto text = fmt::format("{1}{0}{2}{0}{3}{0}{4:d}", field_end, suspect.id, suspect.level, suspect.chance,
                          suspect.can_be_transplanted);
  for (const auto* field : texts_of(suspect)) text += field_end + *field;
  std::ofstream(file("suspects"), std::ios::app) << text << suspect_end;
  const auto chosen = split(read_file(folder / "chosen"), suspect_end);
  return !chosen.empty() && (suspect.level <= std::stoi(chosen.front()) || std::ranges::count(chosen, suspect.id) > 0);
}

void choose_suspects(const std::filesystem::path& folder, int level, const std::vector<std::string>& ids) {
  write_file_atomically(folder / "chosen", std::to_string(level) + suspect_end + join(ids, {&suspect_end, 1}));
}

std::vector<Suspect> collect_suspects(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().stem() == "suspects") files.insert(entry.path());
  }
  std::vector<Suspect> all;
  for (const auto& file : files) {
    for (const auto& text : split(read_file(file), suspect_end)) {
      constexpr std::size_t numbers = 4;
      const auto fields = split(text, field_end);
      if (fields.size() < numbers || std::ranges::count(all, fields[0], &Suspect::id) > 0) continue;
      auto& suspect =
          all.emplace_back(Suspect{fields[0], std::stoi(fields[1]), std::stod(fields[2]), fields[3] == "1"});
      for (auto next = numbers; auto* field : texts_of(suspect)) *field = next < fields.size() ? fields[next++] : "";
    }
    remove(file);
  }
  return all;
}

}  // namespace repro::record
