#include "digest/device.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <utility>

#include "digest/cuda/job_list.hpp"
#include "digest/cuda/self_check.hpp"
#include "repro/error.hpp"

namespace repro::digest {
namespace {

/// A device that is ready for use; or, with no table, one that is not.
struct Opened {
  const cuda::Table* table = nullptr;
  cuda::Device* device = nullptr;
};

/// The process that first asked for a device. CUDA does not survive a fork, and neither need the locks.
std::atomic<pid_t> owner = 0;

std::string find_library() {
  namespace fs = std::filesystem;
  Dl_info info{};
  link_map* self = nullptr;
  const bool in_library = dladdr1(&owner, &info, reinterpret_cast<void**>(&self), RTLD_DL_LINKMAP) && *self->l_name;
  std::error_code ignored;
  const auto home = fs::canonical(in_library ? self->l_name : "/proc/self/exe", ignored).parent_path();
  for (const char* folder : {".", "../..", "lib/repro", "../lib/repro"}) {
    const auto path = (home / folder / "librepro_cuda.so").lexically_normal();
    if (!home.empty() && fs::exists(path, ignored)) return path;
  }
  throw Error("librepro_cuda.so was not found near " + home.string() +
              "; build repro-audit with nvcc on PATH, or set REPRO_CUDA_LIBRARY");
}

Opened load(const std::string& path, int ordinal) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw Error(dlerror());
  const auto entry = reinterpret_cast<cuda::Entry>(dlsym(library, cuda::entry_point));
  if (!entry) throw Error(path + " is not the librepro_cuda.so of this version of repro-audit");
  Opened opened{entry()};
  if (const auto failure = opened.table->open(ordinal, &opened.device)) throw Error(failure);
  return opened;
}

}  // namespace

struct DeviceBatch::State : Opened {
  /// The jobs from `first` up to the next queue's.
  struct Queue {
    void* stream;
    std::size_t first;
  };

  State(const Opened& opened, cuda::SpareLists& spares) : Opened(opened), spare_lists(spares), list(spares.take()) {}
  ~State() {
    release();
    if (owner == getpid()) spare_lists.give_back(std::move(list));
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void release() {
    if (slot) table->release(std::exchange(slot, nullptr));
  }

  /// After a failure some results would be garbage, so none are given.
  void check(cuda::Failure failure) {
    if (failure) problem = std::string("cannot hash tensors on the GPU: ") + failure;
    if (!problem.empty()) throw Error(problem);
  }

  void check_usable() { check(owner == getpid() ? nullptr : "CUDA cannot be used after a fork"); }

  bool is_capturing(void* stream) {
    bool capturing = false;
    check(table->is_capturing(device, stream, &capturing));
    return capturing;
  }

  cuda::Slot* slot = nullptr;  // taken with the first job
  cuda::SpareLists& spare_lists;
  cuda::JobList list;
  std::vector<Queue> queues;
  bool sent = false;
  bool is_at_hand = true;
  std::string problem;
};

DeviceBatch::DeviceBatch(std::unique_ptr<State> state) : state_(std::move(state)) {}
DeviceBatch::~DeviceBatch() = default;

struct DeviceBatch::Known {
  Opened opened;
  cuda::SpareLists spare_lists;
  std::string problem;
  std::atomic<bool> has_told = false;
};

DeviceBatch::Known* DeviceBatch::know(int device) {
  if (pid_t first = 0; !owner.compare_exchange_strong(first, getpid()) && first != getpid()) return nullptr;
  struct Registry {
    std::mutex mutex;
    std::map<std::pair<std::string, int>, Known> devices;  // by the value of REPRO_CUDA_LIBRARY, and the ordinal
  };
  // Never destroyed, since a step may be recorded while the process exits.
  static auto* const registry = new Registry;
  const char* variable = std::getenv("REPRO_CUDA_LIBRARY");
  const std::string chosen = variable ? variable : "";
  const std::scoped_lock lock(registry->mutex);
  const auto [place, is_new] = registry->devices.try_emplace({chosen, device});
  Known& known = place->second;
  if (!is_new) return &known;
  try {
    const auto opened = load(chosen.empty() ? find_library() : chosen, device);
    // A device is never closed. Without its table, it counts as refused.
    known.opened.device = opened.device;
    DeviceBatch trial(std::make_unique<State>(opened, known.spare_lists));
    cuda::check_against_cpu(*opened.table, opened.device, trial);
    known.opened = opened;
  } catch (const Error& error) {
    known.problem = error.what();
  }
  return &known;
}

std::unique_ptr<DeviceBatch> DeviceBatch::open(int device, std::string& problem) {
  problem.clear();
  auto* known = know(device);
  if (known && known->opened.table)
    return std::unique_ptr<DeviceBatch>(new DeviceBatch(std::make_unique<State>(known->opened, known->spare_lists)));
  static std::atomic<pid_t> told = 0;
  const bool has_told = known ? known->has_told.exchange(true) : told.exchange(getpid()) == getpid();
  if (has_told) return nullptr;
  problem = "cannot hash tensors on CUDA device " + std::to_string(device) + ": " +
            (known ? known->problem : "CUDA cannot be used after a fork");
  return nullptr;
}

bool cpu_is_gpu() {
  static const bool is_set = std::getenv("REPRO_CUDA_TAKES_CPU") != nullptr;
  return is_set;
}

std::vector<std::byte> copy_to_host(int device, void* stream, std::span<const std::byte> memory) {
  const auto* known = DeviceBatch::know(device);
  if (!known || !known->opened.table) return {};
  const auto [table, opened] = known->opened;
  bool capturing = false;
  if (table->is_capturing(opened, stream, &capturing) || capturing) return {};
  std::vector<std::byte> copy(memory.size());
  if (table->read(opened, stream, memory.data(), memory.size(), copy.data())) return {};
  return copy;
}

// Without the library, tensors are copied to the host, and a copy from such memory only fails.
bool is_mapped(int device, std::span<const std::byte> memory) {
  const auto* known = DeviceBatch::know(device);
  if (!known || !known->opened.table) return true;
  return std::ranges::all_of(std::array{&memory.front(), &memory.back()}, [&](const std::byte* end) {
    bool mapped = false;
    return known->opened.table->is_mapped(known->opened.device, end, &mapped) == nullptr && mapped;
  });
}

std::optional<std::size_t> DeviceBatch::add(const void* data, const DType& dtype, Shape shape, Shape strides,
                                            const Extras& extras, void* stream, std::uint64_t form) {
  State& state = *state_;
  if (state.sent) throw Error("cannot add a tensor to a batch that was sent and not yet collected");
  if (state.queues.empty() || state.queues.back().stream != stream) {
    state.check_usable();
    if (state.is_capturing(stream)) throw StreamIsCaptured();
    if (!state.slot) state.check(state.table->acquire(state.device, &state.slot));
    if (!state.slot) return std::nullopt;
    state.queues.push_back({stream, state.list.jobs().size()});
  }
  return is_full() ? std::nullopt : state.list.add(data, dtype, shape, strides, extras, form);
}

// A tensor has up to two jobs.
bool DeviceBatch::is_full() const { return state_->list.jobs().size() + 2 > cuda::jobs_per_batch; }

void DeviceBatch::launch() {
  State& state = *state_;
  state.check_usable();
  const auto jobs = state.list.jobs();
  const auto queues = std::exchange(state.queues, {});
  for (std::size_t i = 0; i < queues.size(); ++i) {
    const auto [stream, first] = queues[i];
    const auto count = (i + 1 < queues.size() ? queues[i + 1].first : jobs.size()) - first;
    if (count == 0) continue;
    if (state.is_capturing(stream)) state.check("their stream began to be captured into a CUDA graph");
    state.check(state.table->launch(state.slot, stream, &jobs[first], count));
  }
}

bool DeviceBatch::send() {
  launch();
  State& state = *state_;
  if (!std::exchange(state.sent, true) && !state.list.jobs().empty())
    state.check(state.table->send(state.slot, &state.is_at_hand));
  return state.is_at_hand;
}

std::vector<Summary> DeviceBatch::collect() {
  send();
  State& state = *state_;
  const cuda::Result* results = nullptr;
  if (!state.list.jobs().empty()) state.check(state.table->wait(state.slot, &results));
  auto summaries = state.list.read(results);
  state.release();
  state.list.rewind();
  state.sent = false;
  state.is_at_hand = true;
  return summaries;
}

}  // namespace repro::digest
