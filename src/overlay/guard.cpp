#include "overlay/guard.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/system.hpp"
#include "common/text.hpp"
#include "repro/error.hpp"

namespace repro::overlay {
namespace {

namespace fs = std::filesystem;

constexpr long trace_options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK |
                               PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
constexpr int call_has_ended = SIGTRAP | 0x80;

/// The thread's stack will not do: a goroutine has only a few hundred bytes to spare.
void map_scratch(Thread thread) {
  thread.set_call(SYS_mmap);
  int index = 0;
  for (const long argument :
       std::array<long, 6>{0, Request::scratch_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0})
    thread.set_argument(index++, argument);
  thread.apply();
}

}  // namespace

Guard::Guard(const Plan& plan) try : redirector_(plan, [this] { return open_files(); }) {
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_.data()));
} catch (const Failure& failure) {
  throw Error(fmt::format("cannot prepare {}: {}.", plan.folder.path.string(), error_text(failure.error)));
}

Guard::~Guard() {
  for (const int end : ends_) close(end);
}

void Guard::submit() const {
  // The kernel would write it over one of the user's.
  if (rlimit core{}; getrlimit(RLIMIT_CORE, &core) == 0) {
    core.rlim_cur = 0;
    setrlimit(RLIMIT_CORE, &core);
  }
  close(ends_[0]);
  const int error = install_filter();
  char go = 0;
  if (write(ends_[1], &error, sizeof error) < 0 || read(ends_[1], &go, 1) != 1) _exit(1);
}

void Guard::attach(pid_t command) {
  close(std::exchange(ends_[1], -1));
  int error = ESRCH;
  const bool is_filtered = read(ends_[0], &error, sizeof error) > 0 && error == 0;
  if (!is_filtered) throw Error(fmt::format("this system has no seccomp filters ({}).", error_text(error)));
  if (ptrace(PTRACE_SEIZE, command, nullptr, trace_options) != 0) {
    throw Error(fmt::format(
        "the command cannot be traced ({}). Either this system forbids ptrace, as with a kernel.yama.ptrace_scope of 2 "
        "or 3, or repro itself runs under a debugger or another repro check.",
        error_text(errno)));
  }
  send(ends_[0], "", 1, MSG_NOSIGNAL);
}

bool Guard::begin_call(pid_t id, Traced& traced) {
  Thread called(id);
  const auto* call = find_call(called.call());
  if (!call) return false;
  Request request(called, *call, traced.scratch);
  try {
    redirector_.serve(request);
  } catch (const Failure& failure) {
    request.answer(-failure.error);
  } catch (const NeedsScratch&) {
    map_scratch(called);
    traced = {0, called, {}, /*maps_scratch=*/true};
    return true;
  }
  if (request.result) {
    called.answer(*request.result);
    called.apply();
    return false;
  }
  if (request.is_changed) request.thread.apply();
  if (!request.is_changed && !request.after) return false;
  traced = {traced.scratch, called, std::move(request.after)};
  return true;
}

// The program counts on a system call to leave its arguments in their registers.
void Guard::end_call(pid_t id, Traced& traced) {
  auto thread = std::exchange(traced.as_called, std::nullopt);
  if (!thread) return;
  const auto result = Thread(id).result();
  if (traced.maps_scratch && result > 0) {
    traced.scratch = result;
    thread->repeat_call();
  } else {
    thread->set_result(traced.after ? traced.after(result) : result);
  }
  thread->apply();
}

void Guard::handle(pid_t thread, int status) try {
  if (!WIFSTOPPED(status)) {
    threads_.erase(thread);
    return;
  }
  auto& traced = threads_[thread];
  const int event = status >> 16;
  const long signal = WSTOPSIG(status);
  auto next = PTRACE_CONT;
  if (event == PTRACE_EVENT_SECCOMP && begin_call(thread, traced)) next = PTRACE_SYSCALL;
  if (signal == call_has_ended) end_call(thread, traced);
  if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) next = PTRACE_LISTEN;
  if (unsigned long former = 0; event == PTRACE_EVENT_EXEC) {
    traced = {};
    ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &former);
    if (std::cmp_not_equal(former, thread)) threads_.erase(static_cast<pid_t>(former));
  }
  const bool is_a_signal = event == 0 && signal != call_has_ended;
  ptrace(next, thread, nullptr, is_a_signal ? signal : 0);
} catch (const Failure& failure) {
  if (failure.error != ESRCH)
    throw Error(fmt::format("a call of the command cannot be redirected: {}.", error_text(failure.error)));
}

void Guard::finish(bool has_succeeded) try { redirector_.finish(has_succeeded); } catch (const Failure& failure) {
  throw Error(fmt::format("the run's files cannot be put in order: {}.", error_text(failure.error)));
}

std::set<std::string> Guard::open_files() const {
  std::set<std::string> files;
  std::error_code ignored;
  for (const auto& [thread, traced] : threads_) {
    const bool is_a_process = syscall(SYS_tgkill, thread, thread, 0) == 0;
    if (!is_a_process) continue;
    for (fs::directory_iterator item(fmt::format("/proc/{}/fd", thread), ignored), end; item != end;
         item.increment(ignored)) {
      const auto rights = item->symlink_status(ignored).permissions();
      if ((rights & fs::perms::owner_write) != fs::perms::none) files.insert(read_symlink(item->path(), ignored));
    }
    // A mapping outlives its descriptor. Each line is: addresses, rights, three numbers and the path.
    for (const auto& line : split(read_file(fmt::format("/proc/{}/maps", thread)), '\n')) {
      const auto path = line.find('/');
      if (path != std::string::npos && line.find(" rw-s ") < path) files.insert(line.substr(path));
    }
  }
  return files;
}

}  // namespace repro::overlay
