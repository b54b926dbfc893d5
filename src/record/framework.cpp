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

}  // namespace repro::record
