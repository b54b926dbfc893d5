#include "record/overrides.hpp"

#include "common/system.hpp"
#include "common/text.hpp"

namespace repro::record {

const std::map<std::string, std::string>& overrides() {
  // Never destroyed, since operators run while the program exits.
  static const auto* settings = [] {
    auto* parsed = new std::map<std::string, std::string>;
    for (const auto& part : split(environment_variable("REPRO_RECORD_OVERRIDES"), ',')) {
      if (const auto equals = part.find('='); equals != std::string::npos)
        (*parsed)[part.substr(0, equals)] = part.substr(equals + 1);
    }
    return parsed;
  }();
  return *settings;
}

}  // namespace repro::record
