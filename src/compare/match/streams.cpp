#include "compare/match/streams.hpp"

#include <fmt/format.h>

#include <set>

#include "common/text.hpp"
#include "compare/match/trials.hpp"

namespace repro::compare {

const log::Stream& named_stream(const log::Run& run, std::string_view name) {
  if (const auto* stream = run.find(name)) return *stream;
  if (const auto* trial = run.find("trial" + std::string(name))) return *trial;
  if (name.find('=') != std::string_view::npos) return trial_with(run, name);
  std::vector<std::string> names;
  names.reserve(run.streams.size());
  for (const auto& stream : run.streams) names.push_back(stream.name);
  throw Error(
      fmt::format("{} has no stream \"{}\". {}", run.path.string(), name,
                  names.empty() ? "Nothing was recorded in it." : "Choose one of: " + join_some(names, 20) + "."));
}

Pairing pair_streams(const log::Run& a, const log::Run& b, const DiffOptions& options) {
  Pairing pairing;
  if (options.streams) {
    const auto& [name_a, name_b] = *options.streams;
    const auto* in_b = name_b == "match" && !b.find(name_b) ? nullptr : &named_stream(b, name_b);
    const auto* in_a =
        name_a == "match" && in_b && !a.find(name_a) ? &trial_matching(a, *in_b) : &named_stream(a, name_a);
    pairing.pairs.emplace_back(in_a, in_b ? in_b : &trial_matching(b, *in_a));
    return pairing;
  }
  std::set<const log::Stream*> taken;
  for (const auto& stream : a.streams) {
    const auto* partner = a.streams.size() == 1 && b.streams.size() == 1 ? b.streams.data() : b.find(stream.name);
    if (!partner && (stream.name == "main" || stream.name == "rank0")) {
      const auto* twin = stream.name == "main" ? "rank0" : "main";
      if (!a.find(twin)) partner = b.find(twin);
    }
    if (partner) {
      pairing.pairs.emplace_back(&stream, partner);
      taken.insert(partner);
    } else {
      pairing.only_in_a.push_back(stream.name);
    }
  }
  for (const auto& stream : b.streams) {
    if (!taken.contains(&stream)) pairing.only_in_b.push_back(stream.name);
  }
  return pairing;
}

}  // namespace repro::compare
