#include "record/options.hpp"

#include "common/system.hpp"

namespace repro::record {

std::vector<std::pair<std::string, std::string>> Wrapper::as_variables() const {
  return {{"REPRO_RECORD_FOLDER", folder.path.string()},
          {"REPRO_RECORD_LAUNCH", folder.launch},
          {"REPRO_RECORD_DETAIL", options.full_detail ? "full" : "default"}};
}

std::optional<Wrapper> find_wrapper() {
  Wrapper wrapper{{environment_variable("REPRO_RECORD_FOLDER"), environment_variable("REPRO_RECORD_LAUNCH")}, {}};
  if (wrapper.folder.path.empty()) return std::nullopt;
  wrapper.options.full_detail = environment_variable("REPRO_RECORD_DETAIL") == "full";
  return wrapper;
}

std::string default_role() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const auto rank = environment_variable(name);
    if (!rank.empty() && rank.find_first_not_of("0123456789") == std::string::npos) return "rank" + rank;
  }
  return "main";
}

}  // namespace repro::record
