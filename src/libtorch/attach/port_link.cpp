#include "libtorch/attach/port_link.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <torch/csrc/jit/serialization/pickle.h>
#include <array>
#include <thread>

#include "common/system.hpp"
#include "repro/error.hpp"

namespace repro::attach {
namespace {

template <typename Transfer>
void transfer_all(void* data, std::size_t size, Transfer transfer) {
  for (auto* next = static_cast<char*>(data); size > 0;) {
    const auto count = transfer(next, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw Error("the Python process that compares the C++ program has ended");
    next += count;
    size -= count;
  }
}

}  // namespace

PortLink::PortLink(const std::filesystem::path& folder) : parent_(getpid()) {
  while (!exists(folder / "a.python")) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const auto python = read_file(folder / "a.python");
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw Error("cannot make a socket");
  // The program's own LibTorch must not take the place of Python's.
  const std::array<const char*, 9> words{"env",
                                         "-u",
                                         "LD_LIBRARY_PATH",
                                         "REPRO_LOCK_STEP_PORT=1",
                                         "OMP_NUM_THREADS=1",
                                         python.c_str(),
                                         "-m",
                                         "repro_audit._equivalence.port",
                                         nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  const int error = posix_spawnp(&child_, words[0], &actions, nullptr, const_cast<char* const*>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error != 0) throw Error("cannot start " + python);
}

c10::IValue PortLink::ask(std::vector<c10::IValue> message) const {
  const auto give = [&](char* data, std::size_t size) { return send(socket_, data, size, MSG_NOSIGNAL); };
  const auto take = [&](char* data, std::size_t size) { return recv(socket_, data, size, 0); };
  auto bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(std::move(message)));
  std::uint64_t size = bytes.size();
  transfer_all(&size, sizeof size, give);
  transfer_all(bytes.data(), size, give);
  transfer_all(&size, sizeof size, take);
  bytes.resize(size);
  transfer_all(bytes.data(), size, take);
  return torch::jit::pickle_load(bytes).toTupleRef().elements()[0];
}

void PortLink::end() const {
  if (getpid() != parent_) return;
  shutdown(socket_, SHUT_WR);
  while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace repro::attach
