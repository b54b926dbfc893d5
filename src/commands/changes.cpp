#include "commands/changes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"

namespace repro::commands {
namespace {

class Environments {
 public:
  explicit Environments(const std::vector<EnvironmentDifference>& rows) {
    for (const auto& [key, a, b] : rows) values_[key] = {a.value_or(""), b.value_or("")};
  }

  std::string a(const std::string& key) { return values_[key].first; }
  std::string b(const std::string& key) { return values_[key].second; }
  bool differ(const std::string& key) { return a(key) != b(key); }
  bool either(const std::string& key, std::string_view value) { return a(key) == value || b(key) == value; }

 private:
  std::map<std::string, std::pair<std::string, std::string>> values_;
};

Change with_threads(std::string cause, const std::string& count, std::string fix = {}) {
  return {std::move(cause),
          counted(std::strtoll(count.c_str(), nullptr, 10), "thread"),
          {"threads=" + count},
          {"OMP_NUM_THREADS=" + count, "MKL_NUM_THREADS=" + count},
          std::move(fix)};
}

/// The plainer of two, which both processors have.
std::string common_dispatch(Environments& environments) {
  for (const auto* plain : {"DEFAULT", "NO AVX"}) {
    if (environments.either("cpu_dispatch", plain)) return "default";
  }
  return "avx2";
}

void add_remedies_for_races(Changes& changes, Environments& environments) {
  const bool has_one_thread = environments.a("threads") == "1" && !environments.differ("threads");
  const bool is_on_gpu = environments.either("device", "cuda") || environments.either("device", "xpu");
  if (has_one_thread && !is_on_gpu) return;
  if (environments.a("deterministic") != "on") {
    changes.push_back({"nondeterministic-op",
                       "deterministic algorithms",
                       {"deterministic=on"},
                       {"CUBLAS_WORKSPACE_CONFIG=:4096:8"},
                       "turn on torch's deterministic algorithms",
                       true});
  }
  changes.push_back(with_threads("nondeterministic-op", "1",
                                 "train with one thread: torch's deterministic algorithms do not cover this operator"));
}

void add_arithmetic(Changes& changes, Environments& environments) {
  if (environments.differ("threads") || environments.differ("$MKL_NUM_THREADS")) {
    changes.push_back(with_threads("thread-count", environments.a("threads"),
                                   "give every training process the same number of threads"));
  }
  Change dispatch{"cpu-dispatch",
                  "the same vector instructions",
                  {},
                  {},
                  "start both runs with the same ATEN_CPU_CAPABILITY, ONEDNN_MAX_CPU_ISA and MKL_CBWR"};
  if (environments.differ("cpu_dispatch"))
    dispatch.variables.push_back("ATEN_CPU_CAPABILITY=" + common_dispatch(environments));
  for (const std::string name :
       {"ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE"}) {
    if (environments.differ("$" + name)) dispatch.variables.push_back(name);
  }
  if (!dispatch.variables.empty()) changes.push_back(dispatch);
  for (const auto& [cause, key, value] :
       std::initializer_list<std::array<std::string, 3>>{{"kernel-choice", "onednn", "off"},
                                                         {"kernel-choice", "cudnn_benchmark", "off"},
                                                         {"kernel-choice", "deterministic", "on"},
                                                         {"kernel-choice", "attention", "math"},
                                                         {"kernel-choice", "blas", "cublas"},
                                                         {"precision", "matmul_precision", "highest"},
                                                         {"precision", "onednn_precision", "ieee"},
                                                         {"precision", "reduced_reductions", "off"},
                                                         {"precision", "cudnn_tf32", "off"},
                                                         {"precision", "flush_denormal", "off"}}) {
    if (!environments.differ(key) && !(key == "cudnn_benchmark" && environments.either(key, "on"))) continue;
    changes.push_back({cause,
                       fmt::format("{} {}", key, value),
                       {fmt::format("{}={}", key, value)},
                       {},
                       fmt::format("set {} to {} in both runs", key, value)});
  }
  for (auto& change : changes) change.suggested = true;
  if (!environments.differ("deterministic")) add_remedies_for_races(changes, environments);
}

void add_randomness(Changes& changes, Environments& environments, const Report& report) {
  const auto is_lead = [&](std::string_view name) {
    return std::ranges::count(report.leads, name, &Difference::name) > 0;
  };
  if (report.streams.size() == 1 && report.streams.front().side_a != report.streams.front().side_b &&
      report.path_a == report.path_b && environments.either("language", "python")) {
    changes.push_back({"rng-consumed",
                       "the same dropout masks",
                       {"masks=on"},
                       {},
                       "seed the generator alike before each model's forward",
                       true});
  }
  const auto& first = report.first;
  const bool seeds_differ = first && first->a && first->b && first->a->seed != first->b->seed;
  changes.push_back(
      {"seed", "torch seeded", {"seed=0"}, {}, "seed torch with one fixed number, in every process", seeds_differ});
  if (environments.either("language", "python")) {
    changes.push_back({"seed",
                       "NumPy seeded",
                       {"numpy_seed=0"},
                       {},
                       "call `numpy.random.seed(SEED)` in every process",
                       is_lead("numpy")});
    changes.push_back({"seed",
                       "Python's random seeded",
                       {"python_seed=0"},
                       {},
                       "call `random.seed(SEED)` in every process",
                       is_lead("python")});
    changes.push_back({"hash-seed",
                       "PYTHONHASHSEED=0",
                       {},
                       {"PYTHONHASHSEED=0"},
                       "wrap each set that is iterated in `sorted()`, or set PYTHONHASHSEED",
                       true});
    changes.push_back({"seed",
                       "NumPy's own generators seeded",
                       {"private_seed=0"},
                       {},
                       "give a seed to each `numpy.random.default_rng()` and `RandomState()`"});
  }
  // glibc fills new memory with the complement of this byte.
  changes.push_back({"initial-state",
                     "new memory filled with zeros",
                     {},
                     {"MALLOC_PERTURB_=255"},
                     "something reads memory that was never initialised: use `zeros` for `empty`"});
}

}  // namespace

Variables variables_for(const Changes& changes) {
  std::map<std::string, std::string> settings;
  std::map<std::string, std::string> assignments;
  Variables variables;
  for (const auto& change : changes) {
    for (const auto& setting : change.settings) settings[setting.substr(0, setting.find('='))] = setting;
    for (const auto& assignment : change.variables) {
      const auto equals = assignment.find('=');
      assignments[assignment.substr(0, equals)] = assignment;
      if (equals != std::string::npos) variables[assignment.substr(0, equals)] = assignment.substr(equals + 1);
    }
  }
  for (const auto& [name, parts] :
       {std::pair("REPRO_RECORD_OVERRIDES", &settings), {"REPRO_RECORD_VARIABLES", &assignments}}) {
    auto& list = variables[name];
    for (const auto& [key, part] : *parts) list += (list.empty() ? "" : ",") + part;
  }
  return variables;
}

std::string label_of(const Changes& changes) {
  std::vector<std::string> labels;
  for (const auto& change : changes) labels.push_back(change.label);
  return join(labels, " + ");
}

bool make_lenient(Changes& changes) {
  const auto strict = std::ranges::find_if(
      changes, [](const Change& change) { return std::ranges::count(change.settings, "deterministic=on") > 0; });
  if (strict == changes.end()) return false;
  // With warnings only, the fused kernels of attention stay racy.
  strict->label += " (warnings only, and plain attention)";
  std::erase(strict->settings, "deterministic=on");
  strict->settings.insert(strict->settings.end(), {"deterministic=warn", "attention=math"});
  strict->fix =
      "torch has no deterministic form of an operator that the program uses. Turn on its deterministic algorithms "
      "with `warn_only=True`, and run attention under `sdpa_kernel(SDPBackend.MATH)`";
  strict->suggested = false;
  return true;
}

Changes remedies_for_races(const std::vector<EnvironmentDifference>& environment) {
  Environments environments(environment);
  Changes changes;
  add_remedies_for_races(changes, environments);
  if (!changes.empty() && environments.a("cudnn_benchmark") == "on") {
    changes.front().label += ", without cuDNN's benchmark mode";
    changes.front().settings.emplace_back("cudnn_benchmark=off");
  }
  return changes;
}

Changes variations(const std::vector<EnvironmentDifference>& environment) {
  Environments environments(environment);
  const bool is_plain = common_dispatch(environments) == "default";
  const std::string onednn = environments.a("onednn") == "on" ? "off" : "on";
  Changes changes{with_threads("thread-count", environments.a("threads") == "1" ? "2" : "1"),
                  {"cpu-dispatch",
                   is_plain ? "the processor's own vector instructions" : "the plainest vector instructions",
                   {},
                   is_plain ? std::vector<std::string>{"ATEN_CPU_CAPABILITY"}
                            : std::vector<std::string>{"ATEN_CPU_CAPABILITY=default", "ONEDNN_MAX_CPU_ISA=SSE41",
                                                       "MKL_ENABLE_INSTRUCTIONS=SSE4_2"}},
                  {"kernel-choice", "oneDNN " + onednn, {"onednn=" + onednn}}};
  if (environments.a("language") == "python")
    changes.push_back({"hash-seed",
                       "another hash seed",
                       {},
                       {environments.a("hash_seed") == "1" ? "PYTHONHASHSEED=2" : "PYTHONHASHSEED=1"}});
  changes.push_back({"initial-state", "new memory filled with a pattern", {}, {"MALLOC_PERTURB_=193"}});
  return changes;
}

Changes suspects(const diagnose::Examination& examination) {
  const auto& report = examination.report;
  Environments environments(examination.chart.environment);
  Changes changes;
  add_arithmetic(changes, environments);
  if (!report.rounding || report.rounding->answer != Rounding::Answer::yes)
    add_randomness(changes, environments, report);
  const auto rank = [&](const Change& change) {
    return std::ranges::find(report.causes, change.cause, &Cause::id) - report.causes.begin();
  };
  for (auto& change : changes) change.suggested = change.suggested && rank(change) < std::ssize(report.causes);
  std::ranges::stable_sort(
      changes, {}, [&](const Change& change) { return change.suggested ? rank(change) : std::ssize(report.causes); });
  return changes;
}

}  // namespace repro::commands
