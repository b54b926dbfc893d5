#include "compare/source/traced_operators.hpp"

#include "digest/digest.hpp"
#include "digest/mix.hpp"

namespace repro::compare {
namespace {

using log::Channel;

/// A tensor's digest says which weight it is, in any language. Weights that are equal, as zeros are, have no name here.
void name_weights(TracedStep& step, const log::Record& before) {
  std::unordered_map<std::uint64_t, std::string_view> names;
  for (const auto& entry : before.entries) {
    if (!entry.key->is_own(Channel::weight) || entry.key->kind != log::Kind::digest) continue;
    if (const auto [known, is_new] = names.emplace(entry.value, entry.key->name); !is_new) known->second = {};
  }
  for (auto& call : step.all) {
    for (const auto& input : call.inputs) {
      if (const auto found = names.find(input.value);
          found != names.end() && (call.weight.empty() || call.weight.ends_with("bias")))
        call.weight = found->second;
    }
    if (call.name == "aten::t" && !call.weight.empty() && !call.outputs.empty())
      names.emplace(call.outputs.front().value, call.weight);
  }
}

bool is_ignored(std::string_view name, IgnoreList& ignore) {
  log::StoredKey key;
  key.channel = Channel::op;
  key.name = name;
  key.place = digest::fold(digest::hash_text(name), static_cast<std::uint64_t>(Channel::op));
  return ignore.ignores(key);
}

}  // namespace

TracedStep::TracedStep(const Timeline& stream, std::int64_t own_step, IgnoreList& ignore)
    : step(own_step), record(stream.record(own_step)) {
  for (const auto& entry : record.entries) {
    const auto& key = *entry.key;
    if (key.channel != Channel::op) continue;
    if (key.name == "name") all.push_back({this, key.text});
    if (all.empty()) continue;
    auto& call = all.back();
    if (key.name == "arguments") call.arguments = key.text;
    if (key.name == "node") call.node = key.text;
    if (key.name == "module") call.module = key.text;
    if (key.name == "source") call.source = key.text;
    if (key.name == "forward" && entry.value < all.size()) call.forward = &all[entry.value];
    if (key.name == "generator") call.generator = entry.value;
    if (key.name == "input") call.inputs.push_back(entry);
    if (key.name == "output") call.outputs.push_back(entry);
  }
  if (own_step > 0) name_weights(*this, stream.record(own_step - 1));
  for (const auto& call : all) {
    if (!is_ignored(call.name, ignore)) operators.push_back(&call);
  }
}

}  // namespace repro::compare
