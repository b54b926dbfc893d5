// How the runs of `repro explain --resume` talk to it and to each other: through variables, and a private folder.
// Python's side is repro_audit/_resume/plan.py.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace repro::record {

/// Something that the program holds, and that differs between the whole run and the resumed one.
struct Suspect {
  std::string id;
  /// 0: known by its type to be state. 1: the user's own data. 2: a library's. 3: settings, and what is derived.
  int level = 0;
  double chance = 0;  // that it matters
  bool can_be_transplanted = true;
  std::string path{};
  std::string kind{};
  std::string cause{};
  std::string what{};
  std::string a{};
  std::string b{};
  std::string save{};  // lines of code
  std::string save_at{};
  std::string restore{};
  std::string restore_at{};
};

struct TransplantPlan {
  enum class Part : std::uint8_t {
    show,  // its path from the checkpoint to the next forward
    give,
    take,
  };

  std::filesystem::path folder;
  Part part = Part::show;
  std::int64_t step = 0;  // after which the checkpoint is made, as this run counts: 0 in the resumed one

  [[nodiscard]] std::map<std::string, std::string> as_variables() const;
  /// Nothing where this process is no such run.
  static std::optional<TransplantPlan> find();

  /// This rank's.
  [[nodiscard]] std::filesystem::path file(const std::string& name) const;
  /// For a run that takes. Returns whether the suspect is to be transplanted.
  [[nodiscard]] bool report(const Suspect& suspect) const;
};

/// The next run takes these, and all up to this level.
void choose_suspects(const std::filesystem::path& folder, int level, const std::vector<std::string>& ids);
/// Removes what the last run has reported, and returns it, once for all ranks.
std::vector<Suspect> collect_suspects(const std::filesystem::path& folder);

}  // namespace repro::record
