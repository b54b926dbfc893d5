#include "overlay/thread.hpp"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "common/system.hpp"
#include "common/text.hpp"
#include "overlay/paths.hpp"
#include "repro/error.hpp"

namespace repro::overlay {
namespace {

#ifdef __x86_64__
constexpr int call_instruction_size = 2;
auto& argument_in(auto& it, int index) {
  return *std::array{&it.rdi, &it.rsi, &it.rdx, &it.r10, &it.r8, &it.r9}.at(index);
}
auto& result_in(auto& it) { return it.rax; }
auto& call_in(auto& it) { return it.orig_rax; }
auto& next_call_in(auto& it) { return it.rax; }
auto& instruction_in(auto& it) { return it.rip; }
void change_call(pid_t /*thread*/, user_regs_struct& it, long number) { it.orig_rax = number; }
#else
constexpr int call_instruction_size = 4;
auto& argument_in(auto& it, int index) { return it.regs[index]; }
auto& result_in(auto& it) { return it.regs[0]; }
auto& call_in(auto& it) { return it.regs[8]; }
auto& next_call_in(auto& it) { return it.regs[8]; }
auto& instruction_in(auto& it) { return it.pc; }
void change_call(pid_t thread, user_regs_struct& /*registers*/, long number) {
  int narrow = static_cast<int>(number);
  iovec place{&narrow, sizeof narrow};
  ptrace(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &place);
}
#endif

iovec remote(std::uint64_t address, std::size_t size) {
  return {reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr): it is another process's
}

}  // namespace

Thread::Thread(pid_t id) : id_(id) {
  iovec place{&registers_, sizeof registers_};
  if (ptrace(PTRACE_GETREGSET, id, NT_PRSTATUS, &place) != 0) throw Failure{errno};
  call_ = static_cast<long>(call_in(registers_));
}

long Thread::call() const { return call_; }

std::uint64_t Thread::argument(int index) const { return argument_in(registers_, index); }

long Thread::result() const { return static_cast<long>(result_in(registers_)); }

void Thread::set_argument(int index, std::uint64_t value) { argument_in(registers_, index) = value; }

void Thread::set_call(long number) {
  call_ = number;
  has_other_call_ = true;
}

void Thread::set_result(long result) { result_in(registers_) = result; }

void Thread::answer(long result) {
  set_call(-1);
  set_result(result);
}

void Thread::repeat_call() {
  next_call_in(registers_) = call_;
  instruction_in(registers_) -= call_instruction_size;
}

void Thread::apply() {
  if (has_other_call_) change_call(id_, registers_, call_);
  iovec place{&registers_, sizeof registers_};
  // Unless it has been killed, it would go on with the program's own path.
  if (ptrace(PTRACE_SETREGSET, id_, NT_PRSTATUS, &place) != 0 && errno != ESRCH)
    throw Error(fmt::format("a call of the command cannot be redirected: {}.", error_text(errno)));
}

void Thread::fail() const {
  if (errno != EPERM && errno != EACCES) throw Failure{errno};
  throw Error(fmt::format("`{}` forbids other processes to look into it, so what it writes cannot be redirected.",
                          trimmed(read_file(fmt::format("/proc/{}/comm", id_)))));
}

std::string Thread::bytes_at(std::uint64_t address, std::size_t size) const {
  std::string bytes(size, '\0');
  const iovec here{bytes.data(), size};
  const auto there = remote(address, size);
  const auto count = process_vm_readv(id_, &here, 1, &there, 1, 0);
  if (count < 0) fail();
  if (count < std::ssize(bytes)) throw Failure{EFAULT};
  return bytes;
}

std::string Thread::text_at(std::uint64_t address) const {
  // No piece crosses the end of a page, beyond which there may be nothing to read.
  constexpr std::size_t piece = 512;
  for (std::string text; text.size() < PATH_MAX;) {
    const auto next = address + text.size();
    text += bytes_at(next, piece - next % piece);
    if (const auto end = text.find('\0'); end != std::string::npos) return text.substr(0, end);
  }
  throw Failure{ENAMETOOLONG};
}

void Thread::write(std::uint64_t address, std::string_view bytes) const {
  const iovec here{const_cast<char*>(bytes.data()), bytes.size()};
  const auto there = remote(address, bytes.size());
  const auto count = process_vm_writev(id_, &here, 1, &there, 1, 0);
  if (count < 0) fail();
  if (count < std::ssize(bytes)) throw Failure{EFAULT};
}

std::string Thread::link_to(int descriptor) const {
  return descriptor == AT_FDCWD ? fmt::format("/proc/{}/cwd", id_) : fmt::format("/proc/{}/fd/{}", id_, descriptor);
}

std::string Thread::path_of(int descriptor) const {
  std::array<char, PATH_MAX> path;  // NOLINT(*-member-init)
  const auto size = readlink(link_to(descriptor).c_str(), path.data(), path.size());
  if (size < 0 && errno == ENOENT) throw Failure{EBADF};
  if (size < 0) fail();
  if (path[0] != '/') throw Failure{ENOTDIR};
  return {path.data(), static_cast<std::size_t>(size)};
}

std::int64_t Thread::offset_of(int descriptor) const {
  constexpr std::string_view field = "pos:";
  const auto facts = read_file(fmt::format("/proc/{}/fdinfo/{}", id_, descriptor));
  if (!facts.starts_with(field)) throw Failure{EBADF};
  return std::strtoll(facts.c_str() + field.size(), nullptr, 10);
}

}  // namespace repro::overlay
