#include "record/framework.hpp"

#include "repro/error.hpp"

namespace repro::record {

void Framework::record(Step& step, Channel channel, std::string_view name, Handle tensor, Role role) {
  if (!step.takes(channel, name)) return;
  Tensor described;
  try {
    const auto values = contiguous(tensor);
    described = values ? host_tensor(*values) : describe(tensor);
  } catch (const Error& error) {
    step.unhashed(channel, name, error.what());
    return;
  }
  step.tensor(channel, name, described, role);
}

std::optional<Measured> Framework::measure(Step& step, Channel channel, std::string_view name, Handle tensor,
                                           Role role) try {
  if (!step.takes(channel, name)) return std::nullopt;
  const auto values = contiguous(tensor);
  return step.measure(channel, name, values ? host_tensor(*values) : describe(tensor), role);
} catch (const Error&) {
  return std::nullopt;
}

void Framework::note_rounding(Step& step, std::string_view name, Handle tensor) {
  constexpr std::size_t most_values = 256;
  const auto values = contiguous(tensor);
  if (!values || values->dtype->name != digest::float32.name) return;
  const std::span words(static_cast<const std::uint32_t*>(values->data), std::min(values->size() / 4, most_values));
  std::uint32_t bits = 0;
  for (const auto word : words) bits |= word;
  // Zeros, ones and counts fit any dtype.
  constexpr std::uint32_t beyond_float16 = 0x1FFF;
  constexpr std::uint32_t beyond_bfloat16 = 0xFFFF;
  constexpr std::uint32_t last_of_bfloat16 = 0x30000;
  if (words.size() < 2 || (bits & beyond_float16) != 0 || (bits & (beyond_bfloat16 | last_of_bfloat16)) == 0) return;
  const auto marks = std::exchange(step.marks, 0);
  step.text(Channel::setting, std::string(log::fits_lead).append(name), bits & beyond_bfloat16 ? "float16" : "bfloat16",
            Role::lead);
  step.marks = marks;
}

}  // namespace repro::record
