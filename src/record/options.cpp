#include "record/options.hpp"

#include <cstdlib>

#include "common/system.hpp"
#include "common/text.hpp"

namespace repro::record {

Facts Options::as_facts() const {
  return {{"detail", full_detail ? "full" : "default"},
          {"every", std::to_string(every)},
          {"include", join(include, ",")},
          {"exclude", join(exclude, ",")}};
}

void Options::override_with(const Options& other) {
  full_detail = full_detail || other.full_detail;
  if (other.every > 1) every = other.every;
  if (!other.include.empty()) include = other.include;
  if (!other.exclude.empty()) exclude = other.exclude;
}

Facts Wrapper::as_variables() const {
  Facts variables{{"REPRO_RECORD_FOLDER", folder.path.string()}, {"REPRO_RECORD_LAUNCH", folder.launch}};
  for (auto [name, value] : options.as_facts()) {
    for (auto& c : name) c = static_cast<char>(c - 'a' + 'A');
    variables.emplace_back("REPRO_RECORD_" + name, value);
  }
  return variables;
}

std::optional<Wrapper> find_wrapper() {
  const auto given = [](const char* name) {
    return environment_variable((std::string("REPRO_RECORD_") + name).c_str());
  };
  if (given("FOLDER").empty()) return std::nullopt;
  return Wrapper{{given("FOLDER"), given("LAUNCH")},
                 {given("DETAIL") == "full", std::strtoll(given("EVERY").c_str(), nullptr, 10),
                  split(given("INCLUDE"), ','), split(given("EXCLUDE"), ',')}};
}

std::string default_role() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const auto rank = environment_variable(name);
    if (!rank.empty() && rank.find_first_not_of("0123456789") == std::string::npos) return "rank" + rank;
  }
  return "main";
}

}  // namespace repro::record
