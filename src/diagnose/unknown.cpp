// What can still be said where no cause fits.
#include "common/text.hpp"
#include "diagnose/examine.hpp"
#include "diagnose/rules.hpp"

namespace repro::diagnose {
namespace {

/// Whether the channel was compared, and agreed in all that came before the difference.
bool was_equal(const Case& it, Channel channel) {
  return it.channel != channel && it.compares(channel) && it.at.step > 0;
}

std::string where_to_look(const Case& it) {
  const auto step = it.at.step;
  if (it.at.op) return fmt::format("look at the call of `{}` that is named above", it.at.op->name);
  const auto seen = (it.at.a ? it.at.a : it.at.b).value_or(Observation());
  if (it.is_of(log::Subject::taken_value) || it.is_of(log::Subject::running_value))
    return fmt::format("look at how the program computes it; if it is meant to differ, add --ignore {}",
                       shell_quoted(seen.dtype.empty() ? seen.layout : "output:" + it.at.name));
  if (it.is_of(log::Subject::saved_tensor) || it.is_of(log::Subject::saved_value))
    return fmt::format("look at how the program computes what it gives to `{}`", it.at.module);
  if (it.at.call > 0)
    return fmt::format("look at {} `{}`",
                       it.is_of(log::Subject::evaluation_input) ? "the data that the program gives to"
                                                                : "the code and the attributes of",
                       it.at.module);
  if (is_kept_state(it))
    return fmt::format(
        "look at the code that changes `{}` between updates, such as an average's rate or a target's period",
        it.at.name);
  if (it.at.moment == Difference::Moment::end && log::is_state(it.channel))
    return fmt::format("look at what the program does to `{}` after its last update", it.at.name);
  if (it.channel == Channel::weight || it.channel == Channel::optimizer)
    return fmt::format(
        "look for code that changes `{}` in or around update {}, such as clipping or a hand-written decay", it.at.name,
        step);
  if (it.channel >= Channel::output && (!it.at.a || !it.at.b))
    return fmt::format("{} computes it more often in this step: look at how many batches each run evaluates",
                       it.at.a ? it.a : it.b);
  if (it.channel == Channel::output || it.channel == Channel::metric)
    return fmt::format(
        "look at what `{}` is computed from; if it is meant to differ, as a time is, leave it out with `--ignore`",
        it.at.name);
  const bool in_backward = it.channel == Channel::gradient;
  return fmt::format("look for other code, or other arguments of a layer or the loss, in the {}",
                     in_backward ? "backward pass, and at any clipping of gradients"
                     : step > 1  ? "forward pass, and for changes to the model between updates"
                                 : "forward pass");
}

}  // namespace

bool is_in_a_file(const Difference& difference) { return difference.subject == log::row_of(log::Subject::file).name; }

Cause cause_of_other_file(const Report& report) {
  Cause cause{
      "unknown", Cause::Confidence::possible, "what was recorded within torch agrees, and a file does not", {}, {}};
  const auto& first = report.first.value();  // NOLINT(bugprone-unchecked-optional-access)
  const bool is_other_save = first.a && first.a->value;
  cause.fix = fmt::format("{}; if it is meant to differ, add --ignore {}",
                          is_other_save ? "look at what decides when it is saved, such as the best score so far"
                                        : "look at the code that computes and writes it",
                          shell_quoted(first.name));
  return cause;
}

Finding what_was_ruled_out(const Case& it) {
  Finding finding{Fit::possible, {}, where_to_look(it)};
  const auto rule_out = [&](bool shown, std::string_view causes, std::string_view because) {
    if (shown) finding.evidence.push_back(fmt::format("not {}: {}", causes, because));
  };
  rule_out(it.generators_agree(), "seeds or extra draws", "the recorded generators agree");
  rule_out(it.pair.first && it.pair.first->step > 0 && it.pair.first->moment != Difference::Moment::restored,
           "the state at step 0", "what was recorded of it is equal");
  const bool sees_targets = it.sides.a.sees(log::Subject::target) && it.sides.b.sees(log::Subject::target);
  rule_out(was_equal(it, Channel::batch) && !first_in(it.records, Channel::batch) && it.at.call == 0,
           sees_targets ? "the data" : "the inputs",
           sees_targets ? "the batches agree" : "they agree, but the loss's targets were not seen");
  rule_out(was_equal(it, Channel::setting) && !first_in(it.records, Channel::setting), "a hyperparameter or mode",
           "the recorded ones agree");
  rule_out(log::is_computed(it.channel) && it.rounding && !it.may_be_rounding(), "threads, kernels or devices",
           "the difference is more than rounding");
  rule_out(it.may_be_rounding() && it.either_has("threads", "1") && !it.differs("threads"), "torch's own threads",
           "it runs each operator on one, in both runs");
  rule_out(
      it.may_be_rounding() && !it.in_a("cpu_dispatch").empty() && !it.differs("cpu_dispatch") && !it.differs("torch"),
      "dispatch or versions", "they are the same");
  return finding;
}

}  // namespace repro::diagnose
