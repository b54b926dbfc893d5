// For tests only: a driver that runs the kernels' own code on the CPU, as late as the order of streams allows.
#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cfenv>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "digest/cuda/driver.hpp"
#include "digest/cuda/kernels.hpp"
#include "digest/cuda_controls.hpp"

namespace repro::digest::cuda {
namespace {

constexpr Status invalid_context = 201;
constexpr Status capture_unsupported = 900;
constexpr int garbage = 0xA5;

struct Stream {
  std::deque<std::function<void()>> pending;
  std::size_t done = 0;

  [[nodiscard]] std::size_t end() const { return done + pending.size(); }
  void run_to(std::size_t position) {
    for (; done < position; ++done, pending.pop_front()) pending.front()();
  }
};

struct Event {
  Stream* stream = nullptr;
  std::size_t position = 0;
};

struct Machine {
  std::mutex mutex;
  std::map<Handle, Stream> streams;
  std::set<Handle> capturing;
  std::deque<Event> events;
  std::deque<char> handles;
  std::vector<std::vector<Pair>> memory;
  Counts counts;
  bool skips_kernels = false;
  int socket = -1;
};

Machine& machine() {
  static auto* const only = new Machine;
  return *only;
}

thread_local int contexts = 0;
thread_local int capture_mode = 0;

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("REPRO_CUDA_ON_CPU_FAULT");
  return fault && fault == name;
}

/// Makes a call under the strictest reading of CUDA's rules: a capture forbids all but the relaxed mode.
template <typename Body>
Status call(Body body) {
  const std::scoped_lock lock(machine().mutex);
  ++machine().counts.calls;
  Status status = contexts > 0 ? success : invalid_context;
  if (!machine().capturing.empty() && capture_mode != capture_mode_relaxed) status = capture_unsupported;
  if (status == success) status = body(machine());
  if (status != success && status != not_ready) ++machine().counts.violations;
  return status;
}

bool is_answered(int socket) {
  constexpr int most_milliseconds = 10'000;
  char byte = 0;
  pollfd answer{socket, POLLIN, 0};
  return socket < 0 ||
         (write(socket, &byte, 1) == 1 && poll(&answer, 1, most_milliseconds) == 1 && read(socket, &byte, 1) == 1);
}

Status enqueue(Machine& state, Handle handle, std::function<void()> work) {
  if (state.capturing.contains(handle)) return capture_unsupported;
  Stream& stream = state.streams[handle];
  stream.pending.push_back(std::move(work));
  if (!handle) stream.run_to(stream.end());
  return success;
}

/// Blocks run backwards, and threads in both directions by turns, so that code which relies on an order fails.
template <typename Memory, typename Kernel>
void run_grid(unsigned blocks, Kernel kernel) {
  std::fenv_t saved;
  std::fegetenv(&saved);
  std::fesetenv(FE_DFL_ENV);
  Memory memory;
  for (unsigned block = blocks; block-- > 0;) {
    std::memset(&memory, garbage, sizeof memory);
    kernel(block, memory, [block](const auto& phase) {
      for (std::uint32_t i = 0; i < threads_per_block; ++i) phase(block % 2 ? i : threads_per_block - 1 - i);
    });
  }
  std::fesetenv(&saved);
}

void run_kernel(std::string_view name, unsigned blocks, const Launch& launch) {
  if (name == total_kernel) {
    run_grid<JobMemory>(blocks, [&](auto block, auto& memory, auto each) { total_job(launch, block, memory, each); });
    return;
  }
  run_grid<UnitMemory>(blocks, [&](auto block, auto& memory, auto each) { hash_unit(launch, block, memory, each); });
  if (has_fault("digest")) launch.partials[0].blocks ^= 1;
  if (has_fault("sketch")) launch.partials[0].sums.values[0] += 1;
}

Status launch(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
              unsigned block_z, unsigned /*shared_bytes*/, Handle stream, void** arguments, void** /*extra*/) {
  if (has_fault("launch")) return invalid_value;
  return call([&](Machine& state) {
    if (grid_x == 0 || block_x != threads_per_block || grid_y * grid_z * block_y * block_z != 1) return invalid_value;
    ++state.counts.kernels;
    if (state.skips_kernels) return success;
    return enqueue(state, stream, [=, argument = *static_cast<const Launch*>(arguments[0])] {
      run_kernel(static_cast<const char*>(function), grid_x, argument);
    });
  });
}

Status allocate(void** address, std::size_t size, bool on_device) {
  return call([&](Machine& state) {
    ++state.counts.allocations;
    if (on_device) state.counts.device_bytes += size;
    *address = std::memset(state.memory.emplace_back(divide_up(size, sizeof(Pair))).data(), garbage, size);
    return success;
  });
}

Status copy(void* to, const void* from, std::size_t size, Handle stream, bool back) {
  return call([&](Machine& state) {
    if (back) ++state.counts.copies_back;
    return enqueue(state, stream, [=] { std::memcpy(to, from, size); });
  });
}

Status is_mapped(void* value, int attribute, const void* address) {
  char byte = 0;
  const iovec here{&byte, 1};
  const iovec there{const_cast<void*>(address), 1};
  *static_cast<unsigned*>(value) = process_vm_readv(getpid(), &here, 1, &there, 1, 0) == 1 ? 1 : 0;
  return attribute == attribute_is_mapped ? success : invalid_value;
}

Status new_handle(Handle* handle) {
  const std::scoped_lock lock(machine().mutex);
  *handle = &machine().handles.emplace_back();
  return success;
}

void add_contexts(Driver& all) {
  all.init = [](unsigned) { return success; };
  all.error_name = [](Status, const char**) { return invalid_value; };
  all.get_device = [](int* device, int ordinal) { return (*device = ordinal) >= 0 ? success : invalid_value; };
  all.retain_primary_context = [](Handle* context, int) { return new_handle(context); };
  all.push_context = [](Handle) { return ++contexts, success; };
  all.pop_context = [](Handle*) { return --contexts, success; };
  all.exchange_capture_mode = [](int* mode) { return std::swap(*mode, capture_mode), success; };
  all.load_module = [](Handle* module, const void*) { return new_handle(module); };
  all.get_function = [](Handle* function, Handle, const char* name) {
    *function = const_cast<char*>(name);
    return success;
  };
}

void add_streams(Driver& all) {
  all.create_stream = [](Handle* stream, unsigned) { return new_handle(stream); };
  all.is_capturing = [](Handle stream, int* status) {
    return call([&](Machine& state) { return *status = state.capturing.contains(stream) ? 1 : 0, success; });
  };
  all.query_stream = [](Handle stream) {
    const bool is_busy = !stream && has_fault("busy");
    return call(
        [&](Machine& state) { return state.streams[stream].pending.empty() && !is_busy ? success : not_ready; });
  };
  all.synchronize_stream = [](Handle stream) {
    if (!is_answered(machine().socket)) return invalid_value;
    return call([&](Machine& state) {
      ++state.counts.waits;
      state.streams[stream].run_to(state.streams[stream].end());
      return success;
    });
  };
  all.create_event = [](Handle* event, unsigned) {
    return call([&](Machine& state) { return *event = &state.events.emplace_back(), success; });
  };
  all.record_event = [](Handle event, Handle stream) {
    return call([&](Machine& state) {
      *static_cast<Event*>(event) = {&state.streams[stream], state.streams[stream].end()};
      return state.capturing.contains(stream) ? capture_unsupported : success;
    });
  };
  all.query_event = [](Handle handle) {
    return call([&](Machine&) {
      const auto& event = *static_cast<const Event*>(handle);
      return !event.stream || event.stream->done >= event.position ? success : not_ready;
    });
  };
  all.wait_for_event = [](Handle stream, Handle handle, unsigned) {
    return call([&](Machine& state) {
      return enqueue(state, stream, [event = *static_cast<const Event*>(handle)] {
        if (event.stream) event.stream->run_to(event.position);
      });
    });
  };
}

void set_capturing(void* stream, bool capturing) {
  const std::scoped_lock lock(machine().mutex);
  machine().capturing.erase(stream);
  if (capturing) machine().capturing.insert(stream);
}

void fill(void* stream, void* data, int byte, std::size_t size) {
  const std::scoped_lock lock(machine().mutex);
  enqueue(machine(), stream, [=] { std::memset(data, byte, size); });
}

void count(Counts* counts) {
  const std::scoped_lock lock(machine().mutex);
  *counts = machine().counts;
  counts->unrestored = contexts + capture_mode;
}

}  // namespace

const Driver& driver() {
  static const Driver stand_in = [] {
    Driver all{};
    add_contexts(all);
    add_streams(all);
    all.allocate = [](void** address, std::size_t size) { return allocate(address, size, true); };
    all.allocate_pinned = [](void** address, std::size_t size, unsigned) { return allocate(address, size, false); };
    all.copy_to_device = [](void* to, const void* from, std::size_t size, Handle stream) {
      return copy(to, from, size, stream, false);
    };
    all.copy_to_host = [](void* to, const void* from, std::size_t size, Handle stream) {
      return copy(to, from, size, stream, true);
    };
    all.pointer_attribute = is_mapped;
    all.launch = launch;
    return all;
  }();
  return stand_in;
}

extern "C" [[gnu::visibility("default")]] const Controls* repro_cuda_controls() {
  static constexpr Controls controls{set_capturing, fill, count, [] { machine().skips_kernels = true; },
                                     [](int socket) { machine().socket = socket; }};
  return &controls;
}

}  // namespace repro::digest::cuda
