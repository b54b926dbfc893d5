// The host code of librepro_cuda.so: memory, streams and launches. Nothing is ever freed, since freeing waits for the
// whole device, and at exit the driver may be gone.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>

#include "digest/cuda/driver.hpp"
#include "digest/cuda/grid.hpp"

namespace repro::digest::cuda {

constexpr std::size_t slot_count = 6;
constexpr std::size_t scratch_count = 4;
constexpr std::size_t jobs_per_launch = 1024;

/// All the device memory that is used. The host only takes addresses in it.
struct Arena {
  struct Scratch {
    std::array<Job, jobs_per_launch> jobs;
    std::array<Partial, units_per_launch> partials;
  };
  std::array<std::byte, probe_bytes> probe;
  Keys keys;
  std::array<Scratch, scratch_count> scratch;
  std::array<std::array<Result, jobs_per_batch>, slot_count> results;
};
static_assert(sizeof(Arena) <= std::size_t{14} << 20);

/// A batch only appends to the jobs, so it never overwrites one that a copy has yet to read.
struct Pinned {
  std::array<Job, jobs_per_batch> jobs;
  std::array<Result, jobs_per_batch> results;
};

struct Slot {
  Device* device = nullptr;
  Result* results = nullptr;
  Pinned* pinned = nullptr;
  Handle stream = nullptr;  // waits for each of the batch's launches, and then copies back
  std::size_t jobs = 0;
  Handle first_stream = nullptr;
  bool has_one_stream = true;
  bool found_idle = false;  // its last launch had none of the program's work before it
  bool spoiled = false;     // a launch failed halfway, so the stream may not know of all that uses the memory
  std::atomic<bool> taken = false;
};

struct ScratchUse {
  Handle done = nullptr;  // recorded after each use
  Handle stream = nullptr;
  std::uint64_t turn = 0;  // 0 before the first use
  bool spoiled = false;
};

struct Device {
  Handle context = nullptr;
  Handle hash = nullptr;
  Handle total = nullptr;
  Handle stream = nullptr;  // for setting up and the self-check
  Arena* arena = nullptr;
  std::mutex mutex;
  std::uint64_t turns = 0;
  std::array<ScratchUse, scratch_count> scratch;
  std::array<Slot, slot_count> slots;
};

namespace {

void check(Status status, const char* doing) {
  if (status == success) return;
  const char* name = nullptr;
  const bool named = driver().error_name(status, &name) == success && name;
  throw std::runtime_error(std::string(doing) + " failed with " + (named ? name : std::to_string(status)));
}

bool is_done(Status status) {
  if (status != not_ready) check(status, "asking for progress");
  return status == success;
}

/// Makes the device current. Without the relaxed mode, an allocation, a query or a wait would invalidate a graph that
/// the program is capturing on any other stream.
class Scope {
 public:
  explicit Scope(const Device& device) {
    check(driver().push_context(device.context), "entering the context");
    if (const auto status = driver().exchange_capture_mode(&mode_); status != success) {
      driver().pop_context(&popped_);
      check(status, "setting the capture mode");
    }
  }
  ~Scope() {
    driver_.exchange_capture_mode(&mode_);
    driver_.pop_context(&popped_);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  const Driver& driver_ = driver();
  int mode_ = capture_mode_relaxed;
  Handle popped_ = nullptr;
};

Keys xxh3_keys() {
  Keys keys{{}, {}, {}, XXH3_INIT_ACC};
  std::memcpy(keys.stripes, XXH3_kSecret, sizeof keys.stripes);
  std::memcpy(keys.last_stripe, XXH3_kSecret + sizeof XXH3_kSecret - XXH_STRIPE_LEN - XXH_SECRET_LASTACC_START,
              sizeof keys.last_stripe);
  std::memcpy(keys.merge, XXH3_kSecret + XXH_SECRET_MERGEACCS_START, sizeof keys.merge);
  return keys;
}

void upload(const Device& device, void* to, const void* from, std::size_t size) {
  check(driver().copy_to_device(to, from, size, device.stream), "copying to the device");
  check(driver().synchronize_stream(device.stream), "copying to the device");
}

void open(int ordinal, Device** opened) {
  const Driver& cu = driver();
  auto device = std::make_unique<Device>();
  int id = 0;
  check(cu.init(0), "starting the driver");
  check(cu.get_device(&id, ordinal), "finding the device");
  check(cu.retain_primary_context(&device->context, id), "finding the context");
  const Scope scope(*device);
  Handle module = nullptr;
  check(cu.load_module(&module, cu.image), "loading the kernels");
  check(cu.get_function(&device->hash, module, hash_kernel), "loading the kernels");
  check(cu.get_function(&device->total, module, total_kernel), "loading the kernels");
  check(cu.create_stream(&device->stream, stream_non_blocking), "creating a stream");
  for (auto& use : device->scratch) check(cu.create_event(&use.done, event_disable_timing), "creating an event");
  void* memory = nullptr;
  check(cu.allocate(&memory, sizeof(Arena)), "allocating device memory");
  device->arena = static_cast<Arena*>(memory);
  const Keys keys = xxh3_keys();
  upload(*device, &device->arena->keys, &keys, sizeof keys);
  for (std::size_t i = 0; i < slot_count; ++i) {
    device->slots[i].device = device.get();
    device->slots[i].results = device->arena->results[i].data();
  }
  *opened = device.release();
}

void upload_probe(Device* device, const void* data, std::size_t size, const void** address, void** stream) {
  if (size > probe_bytes) throw std::runtime_error("the probe is too large");
  const Scope scope(*device);
  upload(*device, &device->arena->probe, data, size);
  *address = &device->arena->probe;
  *stream = device->stream;
}

void is_capturing(Device* device, void* stream, bool* capturing) {
  const Scope scope(*device);
  int capture_status = 0;
  const auto status = driver().is_capturing(stream, &capture_status);
  if (status != capture_implicit) check(status, "asking whether the stream is being captured");
  *capturing = status == capture_implicit || capture_status != 0;
}

// For an address that is only reserved, the driver may answer no, or refuse it.
void is_mapped(Device* device, const void* address, bool* mapped) {
  const Scope scope(*device);
  std::uint64_t answer = 0;
  const auto status = driver().pointer_attribute(&answer, attribute_is_mapped, address);
  if (status != invalid_value) check(status, "asking whether memory is mapped");
  *mapped = status == success && answer != 0;
}

void read(Device* device, void* stream, const void* address, std::size_t size, void* to) {
  const Scope scope(*device);
  check(driver().copy_to_host(to, address, size, stream), "copying to the host");
  check(driver().synchronize_stream(stream), "copying to the host");
}

/// A batch that was dropped may have left work in flight. Its slot is the last choice, and is waited for.
Slot* free_slot(Device& device) {
  Slot* busy = nullptr;
  for (Slot& slot : device.slots) {
    if (slot.taken || slot.spoiled) continue;
    if (slot.jobs == 0 || is_done(driver().query_stream(slot.stream))) return &slot;
    busy = &slot;
  }
  if (busy) check(driver().synchronize_stream(busy->stream), "waiting for an earlier step");
  return busy;
}

void acquire(Device* device, Slot** acquired) {
  const Scope scope(*device);
  const std::scoped_lock lock(device->mutex);
  Slot* slot = free_slot(*device);
  if (slot) {
    if (!slot->stream) check(driver().create_stream(&slot->stream, stream_non_blocking), "creating a stream");
    if (!slot->pinned) {
      void* memory = nullptr;
      check(driver().allocate_pinned(&memory, sizeof(Pinned), 0), "allocating pinned memory");
      slot->pinned = static_cast<Pinned*>(memory);
    }
    slot->jobs = 0;
    slot->taken = true;
  }
  *acquired = slot;
}

/// The stream's own, or an idle one. Only where all are busy does one of the program's streams wait for another.
std::size_t choose_scratch(const Device& device, Handle stream) {
  std::size_t oldest = scratch_count;
  for (std::size_t i = 0; i < scratch_count; ++i) {
    const auto& use = device.scratch[i];
    if (use.spoiled) continue;
    if (use.turn > 0 && use.stream == stream) return i;
    if (oldest == scratch_count || use.turn < device.scratch[oldest].turn) oldest = i;
  }
  if (oldest == scratch_count) throw std::runtime_error("too many launches have failed");
  for (std::size_t i = 0; i < scratch_count; ++i) {
    if (!device.scratch[i].spoiled && is_done(driver().query_event(device.scratch[i].done))) return i;
  }
  return oldest;
}

void start_kernel(Handle kernel, std::uint32_t blocks, Launch launch, Handle stream) {
  void* argument = &launch;
  check(driver().launch(kernel, blocks, 1, 1, threads_per_block, 1, 1, 0, stream, &argument, nullptr), "launching");
}

/// The jobs lie in pinned memory.
void launch_together(const Slot& slot, Arena::Scratch& scratch, std::span<Job> jobs, Handle stream) {
  std::uint64_t units = 0;
  for (Job& job : jobs) {
    job.first_unit = units;
    units += unit_count(job);
  }
  check(driver().copy_to_device(scratch.jobs.data(), jobs.data(), jobs.size_bytes(), stream), "copying to the device");
  const Device& device = *slot.device;
  Launch launch{&device.arena->keys, scratch.jobs.data(), scratch.partials.data(), slot.results, 0, 0, 0};
  launch.job_count = static_cast<std::uint32_t>(jobs.size());
  for (; launch.first_unit < units; launch.first_unit += units_per_launch) {
    launch.units = static_cast<std::uint32_t>(smaller(units - launch.first_unit, units_per_launch));
    start_kernel(device.hash, launch.units, launch, stream);
    start_kernel(device.total, launch.job_count, launch, stream);
  }
}

void launch(Slot* slot, void* stream, const Job* jobs, std::size_t count) {
  if (count > jobs_per_batch - slot->jobs) throw std::runtime_error("the batch has too many tensors");
  Device& device = *slot->device;
  const Scope scope(device);
  const std::scoped_lock lock(device.mutex);
  const auto index = choose_scratch(device, stream);
  ScratchUse& use = device.scratch[index];
  if (slot->jobs == 0) slot->first_stream = stream;
  slot->has_one_stream = slot->jobs == 0 || (slot->has_one_stream && stream == slot->first_stream);
  slot->found_idle = is_done(driver().query_stream(stream));
  // Also where the handle is the same, since it may name another stream by now.
  if (use.turn > 0) check(driver().wait_for_event(stream, use.done, 0), "ordering streams");

  slot->spoiled = use.spoiled = true;
  const auto pinned = std::span(slot->pinned->jobs).subspan(slot->jobs, count);
  std::copy_n(jobs, count, pinned.begin());
  slot->jobs += count;
  for (std::size_t done = 0; done < count; done += jobs_per_launch) {
    const auto some = pinned.subspan(done, std::min(jobs_per_launch, count - done));
    launch_together(*slot, device.arena->scratch[index], some, stream);
  }
  // Joining now spares `send` from touching the program's stream, which may by then be capturing, or destroyed.
  check(driver().record_event(use.done, stream), "ordering streams");
  check(driver().wait_for_event(slot->stream, use.done, 0), "ordering streams");
  use.stream = stream;
  use.turn = ++device.turns;
  slot->spoiled = use.spoiled = false;
}

void send(Slot* slot, bool* is_at_hand) {
  *is_at_hand = slot->has_one_stream && slot->found_idle;
  const Scope scope(*slot->device);
  check(driver().copy_to_host(slot->pinned->results.data(), slot->results, slot->jobs * sizeof(Result), slot->stream),
        "copying to the host");
}

void wait(Slot* slot, const Result** results) {
  const Scope scope(*slot->device);
  check(driver().synchronize_stream(slot->stream), "waiting for the digests");
  *results = slot->pinned->results.data();
}

void release(Slot* slot) { slot->taken = false; }

// It has no destructor, so it can be used while the process exits.
thread_local std::array<char, 256> last_failure;

template <auto Function, typename... Arguments>
Failure guarded(Arguments... arguments) {
  try {
    Function(arguments...);
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(last_failure.data(), last_failure.size(), "%s", error.what());
    return last_failure.data();
  }
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Table* repro_cuda_v3() {
  static constexpr Table table{
      guarded<open>,    guarded<upload_probe>, guarded<is_capturing>, guarded<is_mapped>, guarded<read>,
      guarded<acquire>, guarded<launch>,       guarded<send>,         guarded<wait>,      release};
  return &table;
}

}  // namespace repro::digest::cuda
