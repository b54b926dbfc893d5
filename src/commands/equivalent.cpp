#include "commands/equivalent.hpp"

#include <fmt/format.h>

#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>

#include "commands/injection.hpp"
#include "commands/judging.hpp"
#include "commands/lock_step.hpp"
#include "commands/setup.hpp"
#include "common/system.hpp"
#include "common/text.hpp"
#include "process/process_tree.hpp"

namespace repro::commands {
namespace {

namespace fs = std::filesystem;
using diagnose::Place;

constexpr std::array<const char*, 3> roles{"a", "b", "disturbed"};
// A distance of this size at an inner module, and none at the model's ends, is a boundary that has moved.
constexpr double far = 1e-2;

enum class Way : std::uint8_t { as_it_is, not_compiled, outermost };

class Equivalence {
 public:
  explicit Equivalence(const EquivalenceRequest& request)
      : request_(request),
        workspace_("equivalent", request.options),
        folder_(absolute(workspace_.path() / "tensors")) {}
  Equivalence(const Equivalence&) = delete;
  Equivalence& operator=(const Equivalence&) = delete;
  ~Equivalence() {
    std::error_code ignored;
    remove_all(folder_, ignored);
  }

  diagnose::Examination run() {
    reruns_.title = request_.a.shown() + " against " + request_.b.shown();
    if (request_.b_resumes) checkpoints_ = workspace_.run({"A, for its checkpoint", request_.a, {}});
    auto judge = in_lock_step(Way::as_it_is);
    if (exists(folder_ / "a.cpp") && !request_.b_resumes) {
      std::swap(request_.a, request_.b);
      for (auto& [in_a, in_b] : request_.pairs) std::swap(in_a, in_b);
      reruns_.title = request_.a.shown() + " against " + request_.b.shown();
      reruns_.notes.emplace_back("a C++ program can only follow, so here it is B and the other command is A");
      judge = in_lock_step(Way::as_it_is);
    }
    if (judge.result.fault && judge.is_compiled && is_within_a_pass(judge)) place_in_compiled_code(judge);
    if (judge.result.fault && is_within_a_pass(judge) && !judge.is_compiled && !judge.is_port &&
        judge.result.fault->distance > far && judge.result.fault->phase != Place::Phase::gradients &&
        judge.result.fault->cause.empty())
      look_past_boundaries(judge);
    return examination_of(judge);
  }

 private:
  static bool is_within_a_pass(const LockStepJudge& judge) {
    const auto& fault = judge.result.fault;
    return fault && fault->phase != Place::Phase::start && !fault->is_batch;
  }

  static bool is_close(const LockStepJudge& judge) { return !judge.result.fault && judge.reasons.empty(); }

  /// No module can be seen within compiled code.
  void place_in_compiled_code(LockStepJudge& judge) {
    auto eager = in_lock_step(Way::not_compiled);
    if (eager.result.fault) {
      reruns_.notes.emplace_back("the runs differ as they are; the place was found with torch.compile turned off");
      judge = std::move(eager);
      judge.is_compiled = false;
    } else if (const auto& fault = judge.result.fault; fault && is_close(eager)) {
      const bool may_be_a_kink = fault->phase != Place::Phase::forward && fault->distance < 3e-2;
      is_the_compilers_ = true;
      if (!eager.has_dropout && !may_be_a_kink) return;
      judge.reasons.push_back(
          {"compiled",
           fmt::format("without torch.compile the runs are close. With it they differ by {:.1e} at step {}, which {}",
                       fault->distance, fault->step,
                       eager.has_dropout ? "its own dropout masks explain. Set dropout to 0 to judge it"
                                         : "is also what rounding does where it tips a ReLU or a max")});
      judge.result.fault.reset();
    }
  }

  void look_past_boundaries(LockStepJudge& judge) {
    auto outer = in_lock_step(Way::outermost);
    if (!is_close(outer) || !judge.result.fault) return;
    // Over a whole model, 16 bits can round so much that this round would have missed such a difference.
    const auto is_too_coarse = [&fault = *judge.result.fault](const Place& it) {
      const bool would_show_it = (it.phase == Place::Phase::forward) == (fault.phase == Place::Phase::forward);
      return would_show_it && 2 * diagnose::most_levels * it.level > fault.distance;
    };
    if (std::ranges::any_of(outer.result.places, is_too_coarse)) return;
    reruns_.notes.push_back(fmt::format(
        "the runs differ by {:.1e} within the model, at `{}`, and that reaches neither its outputs nor its gradients",
        judge.result.fault->distance, judge.result.fault->module));
    judge = std::move(outer);
  }

  process::Job prepare(const std::string& role, Way way) {
    Plan plan{"", role == "b" ? request_.b : request_.a, {}, variables_for(way)};
    plan.variables["REPRO_LOCK_STEP_ROLE"] = role;
    if (role == "b" && checkpoints_) plan.inherits = &*checkpoints_;
    auto [run, job] = workspace_.prepare(plan, fmt::format("{}{}", role, rounds_));
    runs_.push_back(std::move(run));
    // It says why a command cannot be started, in the run's own output.
    job.command.insert(job.command.begin(), "env");
    return job;
  }

  [[nodiscard]] Variables variables_for(Way way) const {
    auto variables = injection_.variables();
    if (!variables.contains("REPRO_RECORD_BOOT"))
      throw Error("--equivalent needs the Python package, and this repro-audit was built without it.");
    const nlohmann::json options{
        {"pairs", request_.pairs}, {"resumes", request_.b_resumes}, {"outermost", way == Way::outermost}};
    variables["REPRO_LOCK_STEP"] = folder_;
    variables["REPRO_LOCK_STEP_OPTIONS"] = options.dump();
    // Idle OpenMP threads would spin against the other two runs.
    if (environment_variable("OMP_WAIT_POLICY").empty()) variables["OMP_WAIT_POLICY"] = "passive";
    if (way == Way::not_compiled) variables["TORCHDYNAMO_DISABLE"] = "1";
    return variables;
  }

  LockStepJudge in_lock_step(Way way) {
    static constexpr std::array purposes{"A, B, and A with its last bits disturbed, in lock-step",
                                         "the same, with torch.compile off",
                                         "the same, with only the model's ends compared"};
    ++rounds_;
    request_.options.say(purposes.at(static_cast<std::size_t>(way)));
    remove_all(folder_);
    create_directory(folder_);
    permissions(folder_, fs::perms::owner_all);
    LockStepJudge judge(folder_, request_.options.recording.steps);
    const auto started = std::chrono::steady_clock::now();
    const auto goes_on = [&](const process::Outcomes& ended) {
      const auto before = judge.updates;
      announce(ended);
      if (judge.look() && !judge.result.fault && judge.updates > before &&
          std::has_single_bit(static_cast<std::uint64_t>(judge.updates)))
        request_.options.say(fmt::format("close up to step {}", judge.updates + judge.offset));
      if (!judge.is_decided()) note_problems(judge, ended);
      const auto& timeout = request_.options.timeout;
      if (!judge.is_decided() && timeout && std::chrono::steady_clock::now() - started > *timeout)
        judge.reasons.push_back({"timeout", "the runs ran out of time, and were stopped"});
      return !judge.is_decided();
    };
    std::vector<process::Job> jobs;
    runs_.clear();
    for (const auto* role : roles) jobs.push_back(prepare(role, way));
    const auto outcomes = process::run_jobs(jobs, goes_on);
    if (!judge.is_decided() && goes_on({outcomes.begin(), outcomes.end()}) && !judge.has_ended)
      judge.reasons.push_back({"stopped", "the runs were stopped"});
    return judge;
  }

  /// The other runs may be waiting for one that has ended.
  void announce(const process::Outcomes& ended) const {
    for (std::size_t i = 0; i < roles.size(); ++i) {
      if (ended.at(i)) std::ofstream(folder_ / fmt::format("{}.status", roles.at(i)));
    }
  }

  void note_problems(LockStepJudge& judge, const process::Outcomes& ended) const {
    for (const auto& entry : fs::directory_iterator(folder_)) {
      if (entry.path().extension() == ".txt" && judge.reasons.empty())
        judge.reasons.push_back({"no-lock-step", read_file(entry.path())});
    }
    static constexpr std::array names{"A", "B", "A's second run"};
    for (std::size_t i = 0; i < roles.size() && judge.reasons.empty(); ++i) {
      const auto& outcome = ended.at(i);
      if (!outcome) continue;
      constexpr int by_a_signal = 128;  // as in a shell
      if (const int status = outcome->exit_code.value_or(by_a_signal + outcome->signal.value_or(0)); status != 0) {
        judge.reasons.push_back(
            {"command-failed", fmt::format("{} exited with status {}; {} ends with: {}", names.at(i), status,
                                           runs_.at(i).output.filename().string(), last_line_of(runs_.at(i)))});
      } else if (judge.awaits(roles.at(i))) {
        judge.reasons.push_back(
            {"no-steps", fmt::format("{} ended without being seen to run a model{}", names.at(i),
                                     judge.values > 0 ? " again"
                                                      : ". A step that is compiled whole cannot be seen, and a C++ "
                                                        "program needs `repro setup` for its LibTorch")});
      }
    }
  }

  diagnose::Examination examination_of(const LockStepJudge& judge) {
    Report report;
    const auto& fault = judge.result.fault;
    report.verdict = fault ? Verdict::diverged : judge.reasons.empty() ? Verdict::close : Verdict::inconclusive;
    report.path_a = request_.a.shown();
    report.path_b = request_.b.shown();
    report.steps_compared = judge.updates;
    report.values_compared = judge.values;
    report.reasons = judge.reasons;
    if (judge.values > 0) report.left_out = judge.left_out();
    if (judge.offset > 0) reruns_.notes.push_back(fmt::format("B starts from step {} of A", judge.offset));
    if (fault) {
      auto& first = report.first.emplace();
      first.step = fault->step;
      first.step_b = fault->step - judge.offset;
      first.channel = fault->is_batch              ? "batch"
                      : fault->is_buffer           ? "buffer"
                      : fault->pass() == "update"  ? "weight"
                      : fault->pass() == "forward" ? "output"
                                                   : "gradient";
      first.name = fault->module.empty() ? fault->name : fault->module + "." + fault->name;
      first.module = fault->blamed.empty() ? "model" : fault->blamed;
      first.relative = fault->distance;
      report.causes = {is_the_compilers_
                           ? Cause{"kernel-choice",
                                   Cause::Confidence::confirmed,
                                   "the compiled code computes something else",
                                   {"with torch.compile turned off, the runs are close"},
                                   "compile one part of the model at a time to find it, or try `backend=\"aot_eager\"`"}
                           : diagnose::cause_of(judge.result, *fault)};
    }
    reruns_.runs = workspace_.runs() + rounds_ * static_cast<int>(roles.size());
    if (report.verdict != Verdict::close) {
      workspace_.keep();
      reruns_.logs = workspace_.path().string();
    }
    return {std::move(report), {}, reruns_, judge.result};
  }

  EquivalenceRequest request_;
  Workspace workspace_;
  Injection injection_;
  fs::path folder_;
  std::optional<Rerun> checkpoints_;
  std::vector<Rerun> runs_;  // of this round, one for each role
  diagnose::Reruns reruns_;
  int rounds_ = 0;
  bool is_the_compilers_ = false;
};

}  // namespace

diagnose::Examination check_equivalence(const EquivalenceRequest& request) {
  for (const auto* command : {&request.a, &request.b}) set_up_for(command->arguments, false);
  return Equivalence(request).run();
}

}  // namespace repro::commands
