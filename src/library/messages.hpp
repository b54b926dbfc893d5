// What `repro::diff` and the `repro-diff` that works for it tell each other. Both come from one build.
#pragma once

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>
#include <tuple>
#include <type_traits>

#include "repro/compare.hpp"

namespace repro::library {

inline constexpr std::string_view serving_flag = "--for-library=" REPRO_VERSION;

struct Request {
  std::string a;
  std::optional<std::string> b;
  DiffOptions options;
};

/// Progress, and at last the report. A failure is text on standard error.
struct Reply {
  std::string task{};
  double fraction = 0;
  std::optional<Report> report{};
};

// A structured binding does not compile unless it names every field, so none can be forgotten here.
#define REPRO_FIELDS(Type, ...)        \
  inline auto fields_of(Type& whole) { \
    auto& [__VA_ARGS__] = whole;       \
    return std::tie(__VA_ARGS__);      \
  }
REPRO_FIELDS(Request, a, b, options)
REPRO_FIELDS(Reply, task, fraction, report)
REPRO_FIELDS(Tolerance, relative, channels, horizon)
REPRO_FIELDS(DiffOptions, ignore, offset, common_steps, streams, tolerance, models, progress)
REPRO_FIELDS(Observation, dtype, shape, layout, value, digest, seed)
REPRO_FIELDS(Origin::Elements, total, differing, most_ulps, first, last, differing_rows, rows, file)
REPRO_FIELDS(Origin::Draws, is_in_a, name, module, source, callers, calls, values)
REPRO_FIELDS(Origin, kind, step, name, module, weight, source, backward_of, draws, a, b, relative, ulps, elements,
             equal_before, equal_draw, extra_draws)
REPRO_FIELDS(Difference, stream, stream_b, step, step_b, moment, optimizer, optimizer_step, label, channel, name,
             module, call, kind, a, b, relative, channel_relative, ulps, draws, parted_after, op)
REPRO_FIELDS(Tally, channel, equal, differing)
REPRO_FIELDS(StreamPair, a, b, side_a, side_b, steps_a, steps_b, offset, alignment, steps_compared, end_compared,
             first_differing_step, operators_compared, calls_compared)
REPRO_FIELDS(EnvironmentDifference, key, a, b)
REPRO_FIELDS(Remark, id, message)
REPRO_FIELDS(Distance, channel, step, relative, limit, estimated)
REPRO_FIELDS(Rounding, answer, precision, distances)
REPRO_FIELDS(Closeness, from, to, distances, exceeded)
REPRO_FIELDS(Split, step, a, b, same_samples, gradients, gradient_scale)
REPRO_FIELDS(Cause, id, confidence, summary, evidence, fix)
REPRO_FIELDS(Report, verdict, path_a, path_b, steps_compared, values_compared, channels_compared, streams, first,
             first_tensor, state_before, first_step, drift, leads, causes, rounding, later, later_causes, closeness,
             split, reasons, left_out, warnings, environment, next)
#undef REPRO_FIELDS

template <typename First, typename Second>
auto fields_of(std::pair<First, Second>& pair) {
  return std::tie(pair.first, pair.second);
}

/// Writes or reads a value, as `bytes(address, size)` does.
template <typename Value, typename Bytes>
void transfer(Value& value, const Bytes& bytes) {
  if constexpr (std::is_trivially_copyable_v<Value>) {
    bytes(&value, sizeof value);
  } else if constexpr (requires { fields_of(value); }) {
    std::apply([&](auto&... field) { (transfer(field, bytes), ...); }, fields_of(value));
  } else if constexpr (requires { value.has_value(); }) {
    bool is_there = value.has_value();
    transfer(is_there, bytes);
    if (is_there) transfer(value ? *value : value.emplace(typename Value::value_type()), bytes);
  } else if constexpr (requires { value.resize(0); }) {
    auto size = value.size();
    transfer(size, bytes);
    value.resize(size);
    for (auto& element : value) transfer(element, bytes);
  } else if constexpr (requires { typename Value::mapped_type; }) {
    std::vector<std::pair<typename Value::key_type, typename Value::mapped_type>> items(value.begin(), value.end());
    transfer(items, bytes);
    value.insert(items.begin(), items.end());
  } else {
    static_assert(std::is_same_v<Value, decltype(DiffOptions::progress)>, "list its fields above");
  }
}

template <typename Message>
std::string encoded(Message message) {
  std::string text;
  transfer(message, [&](const void* data, std::size_t size) { text.append(static_cast<const char*>(data), size); });
  return text;
}

/// Nothing where the file ends first.
template <typename Message>
std::optional<Message> read_message(std::FILE* file) {
  Message message;
  bool is_whole = true;
  transfer(message, [&](void* data, std::size_t size) {
    auto* next = static_cast<char*>(data);
    while (is_whole && size > 0) {
      const auto got = std::fread(next, 1, size, file);
      next += got;
      size -= got;
      is_whole = size == 0 || (std::feof(file) == 0 && errno == EINTR);
    }
    // So that half a size or flag is not acted on.
    if (size > 0) std::memset(data, 0, static_cast<std::size_t>(next - static_cast<char*>(data)) + size);
  });
  return is_whole ? std::optional(std::move(message)) : std::nullopt;
}

}  // namespace repro::library
