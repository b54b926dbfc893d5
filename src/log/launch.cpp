#include "log/launch.hpp"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "log/command_text.hpp"
#include "repro/error.hpp"

namespace repro::log {

using Json = nlohmann::ordered_json;

std::string Launch::outcome() const {
  static constexpr std::array<std::string_view, 15> names = {"HUP",  "INT",  "QUIT", "ILL",  "TRAP",
                                                             "ABRT", "BUS",  "FPE",  "KILL", "USR1",
                                                             "SEGV", "USR2", "PIPE", "ALRM", "TERM"};
  if (signal && *signal >= 1 && std::cmp_less_equal(*signal, names.size())) {
    return fmt::format("was ended by SIG{}", names[static_cast<std::size_t>(*signal) - 1]);
  }
  if (signal) return fmt::format("was ended by signal {}", *signal);
  return exit_code ? fmt::format("exited with status {}", *exit_code) : "has no recorded exit status";
}

std::string launches_to_json(const std::vector<Launch>& launches) {
  auto list = Json::array();
  for (const auto& launch : launches) {
    Json item{{"id", launch.id},
              {"started", launch.started},
              {"command", launch.command},
              {"gaps", launch.gaps},
              {"hints", launch.hints}};
    if (!launch.asides.empty()) item["asides"] = launch.asides;
    if (!launch.missing_script.empty()) item["missing_script"] = launch.missing_script;
    if (!launch.commit.empty()) item.update({{"commit", launch.commit}, {"dirty", launch.is_dirty}});
    if (launch.cut) item["cut"] = true;
    if (launch.exit_code) item["exit_code"] = *launch.exit_code;
    if (launch.signal) item["signal"] = *launch.signal;
    list.push_back(std::move(item));
  }
  return list.dump(1, ' ', false, Json::error_handler_t::replace);
}

std::vector<Launch> launches_from_json(std::string_view text) try {
  const auto list = Json::parse(text);
  if (!list.is_array()) throw Error("the launches are not a list");
  std::vector<Launch> launches;
  for (const auto& item : list) {
    auto& launch = launches.emplace_back();
    item.at("id").get_to(launch.id);
    item.at("started").get_to(launch.started);
    launch.command = masked_line(item.at("command").get<std::string>());
    item.at("gaps").get_to(launch.gaps);
    item.at("hints").get_to(launch.hints);
    if (item.contains("asides")) item["asides"].get_to(launch.asides);
    launch.missing_script = item.value("missing_script", "");
    launch.commit = item.value("commit", "");
    launch.is_dirty = item.value("dirty", false);
    launch.cut = item.value("cut", false);
    if (item.contains("exit_code")) launch.exit_code = item["exit_code"].get<int>();
    if (item.contains("signal")) launch.signal = item["signal"].get<int>();
  }
  return launches;
} catch (const Json::exception& error) {
  throw Error(error.what());
}

}  // namespace repro::log
