#include "compare/match/calls.hpp"

#include <algorithm>
#include <ranges>

#include "compare/match/bearing.hpp"
#include "compare/match/forwards.hpp"
#include "digest/digest.hpp"
#include "digest/mix.hpp"
#include "log/redaction.hpp"

namespace repro::compare {
namespace {

using digest::fold;
using digest::hash_text;
using log::CallKind;

std::optional<CallKind> call_kind_of(const log::Key& key) {
  if (!key.lead || key.channel != log::Channel::setting) return std::nullopt;
  const auto* found = std::ranges::find(log::call_leads, key.name);
  if (found == log::call_leads.end()) return std::nullopt;
  return static_cast<CallKind>(found - log::call_leads.begin());
}

Calls indexed(std::vector<Call> all, const log::Record& record) {
  Calls calls{std::move(all), std::vector<const Call*>(record.entries.size())};
  std::map<std::pair<CallKind, std::string_view>, std::int64_t> counts;
  for (auto& call : calls.all) {
    call.number = ++counts[{call.kind, call.module}];
    for (const auto* entry : call.entries) calls.of_entries[entry->index] = &call;
  }
  return calls;
}

/// Sums, since an optimizer's state is saved in the order of its addresses.
struct Signature {
  std::uint64_t whole = 0;
  std::uint64_t inputs = 0;
  std::uint64_t structure = 0;
  std::uint64_t module = 0;
};

Signature signature_of(const Call& call) {
  Signature signature{.module = hash_text(call.module)};
  for (const auto* entry : call.entries) {
    const auto& key = *entry->key;
    if (bearing_of(key) != Bearing::result) continue;
    const auto type = fold(fold(hash_text(key.name), hash_text(key.dtype)), hash_text(key.shape));
    signature.whole += fold(type, entry->value);
    signature.structure += type;
    if (key.name.starts_with("input")) signature.inputs += fold(type, entry->value);
  }
  return signature;
}

bool share_a_tensor(const Call& a, const Call& b) {
  std::unordered_set<std::string_view> names;
  for (const auto* entry : a.entries) {
    if (bearing_of(*entry->key) == Bearing::result) names.insert(entry->key->name);
  }
  return std::ranges::any_of(b.entries, [&](const log::Entry* it) { return names.contains(it->key->name); });
}

class CallPairer {
 public:
  CallPairer(Calls& a, Calls& b, CallOrder order) {
    for (std::size_t side = 0; side < 2; ++side) {
      for (auto& call : (side == 0 ? a : b).all) sides_.at(side).emplace_back(&call, signature_of(call));
      if (order == CallOrder::backwards) std::ranges::reverse(sides_.at(side));
    }
  }

  /// Pairs those that are left and have the same key, in order. A key of 0 pairs with nothing.
  template <typename KeyOf>
  void pair_by(KeyOf key_of) {
    std::unordered_map<std::uint64_t, std::deque<Signed*>> waiting;
    for (std::size_t side = 0; side < 2; ++side) {
      for (auto& item : sides_.at(side)) {
        const std::uint64_t key = item.first->partner ? 0 : key_of(*item.first, item.second);
        if (key == 0) continue;
        auto& queue = waiting[fold(key, static_cast<std::uint64_t>(item.first->kind))];
        if (side == 0) queue.push_back(&item);
        if (side == 0 || queue.empty()) continue;
        join(*queue.front(), item);
        queue.pop_front();
      }
    }
  }

  void pair_overlapping_saves() {
    const auto is_open = [](const Signed& it) { return it.first->kind == CallKind::save && !it.first->partner; };
    for (auto& a : sides_[0]) {
      for (auto& b : sides_[1]) {
        if (is_open(a) && is_open(b) && share_a_tensor(*a.first, *b.first)) join(a, b);
      }
    }
  }

  void find_repeats() {
    for (auto& side : sides_) {
      std::unordered_set<std::uint64_t> paired;
      for (const auto& [call, signature] : side) {
        if (call->partner) paired.insert(signature.whole);
      }
      for (auto& [call, signature] : side) call->is_repeat = !call->partner && paired.contains(signature.whole);
    }
  }

 private:
  using Signed = std::pair<Call*, Signature>;

  static void join(Signed& a, Signed& b) {
    a.first->partner = b.first;
    b.first->partner = a.first;
    a.first->has_other_inputs = b.first->has_other_inputs = a.second.inputs != b.second.inputs;
  }

  std::array<std::vector<Signed>, 2> sides_;
};

}  // namespace

bool has_calls(const log::Record& record) {
  return std::ranges::any_of(record.entries, [](const log::Entry& it) {
    return call_kind_of(*it.key).value_or(CallKind::forward) != CallKind::forward;
  });
}

Calls calls_in(const log::Record& record) {
  std::vector<Call> all;
  std::unordered_map<std::uint64_t, std::size_t> by_number;
  std::optional<std::size_t> open;
  bool is_forward = false;
  for (const auto& entry : record.entries) {
    const auto& key = *entry.key;
    if (const auto kind = call_kind_of(key)) {
      const auto [known, is_new] = by_number.try_emplace(entry.value, all.size());
      if (is_new) all.push_back({*kind, key.text});
      open = known->second;
      is_forward = kind == CallKind::forward;
      auto& call = all[*open];
      call.had_gradients = call.had_gradients || is_forward;
      if (!is_forward) call.kind = *kind;
    } else if (open && !key.lead) {
      const bool belongs =
          is_forward ? is_of_a_forward(key) : key.channel == log::Channel::output && key.is(log::mark::apart);
      belongs ? all[*open].entries.push_back(&entry) : open.reset();
    }
  }
  std::erase_if(all, [](const Call& call) { return call.kind == CallKind::forward; });
  return indexed(std::move(all), record);
}

Calls outputs_in(const log::Record& record) {
  std::vector<Call> all;
  for (const auto& entry : record.entries) {
    if (!entry.key->lead && log::is_seen_output(*entry.key))
      all.push_back({.kind = CallKind::evaluation, .module = {}, .entries = {&entry}});
  }
  return indexed(std::move(all), record);
}

void pair_calls(Calls& a, Calls& b, CallOrder order) {
  CallPairer pairer(a, b, order);
  using Sign = const Signature&;
  pairer.pair_by([](const Call&, Sign it) { return fold(it.whole, it.module) | 1U; });
  pairer.pair_by([](const Call&, Sign it) { return it.whole; });
  pairer.pair_by([](const Call&, Sign it) { return it.inputs == 0 ? 0 : fold(it.inputs, it.module); });
  pairer.pair_by([](const Call&, Sign it) { return it.inputs; });
  pairer.pair_by([](const Call&, Sign it) { return fold(it.structure, it.module); });
  pairer.pair_by([](const Call&, Sign it) { return it.structure; });
  if (order == CallOrder::by_name) {
    pairer.pair_by([](const Call& call, Sign) { return call.entries.front()->key->place; });
    return;
  }
  pairer.pair_by([](const Call& call, Sign it) { return call.kind == CallKind::save ? 0 : it.module; });
  pairer.pair_overlapping_saves();
  pairer.pair_by([&](const Call& call, Sign it) {
    return it.structure != 0 && (call.kind == CallKind::evaluation || order == CallOrder::last) ? 1 : 0;
  });
  pairer.find_repeats();
}

}  // namespace repro::compare
