#include "overlay/calls.hpp"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <vector>

namespace repro::overlay {
namespace {

// Older headers lack these. They have one number on every processor.
constexpr long io_uring_setup = 425;
constexpr long move_mount = 429;
constexpr long openat2 = 437;
constexpr long faccessat2 = 439;
constexpr long fchmodat2 = 452;
/// A later call may change files in a way that we do not know. The program is told that the kernel lacks it.
constexpr long last_known = 462;

constexpr PathArguments plain{-1, 0};
constexpr PathArguments at{0, 1};

constexpr auto calls = std::to_array<Call>({
    {SYS_openat, Use::open, at, 2},
    {SYS_newfstatat, Use::stat, at, 3},
    {SYS_statx, Use::stat, at, 2},
    {SYS_getdents64, Use::list},
    {SYS_getcwd, Use::working_folder},
    {SYS_faccessat, Use::look, at},
    {faccessat2, Use::look, at, 3},
    {SYS_readlinkat, Use::read_link, at, -1, false},
    {SYS_chdir, Use::look, plain},
    {SYS_statfs, Use::look, plain},
    {SYS_getxattr, Use::look, plain},
    {SYS_lgetxattr, Use::look, plain, -1, false},
    {SYS_listxattr, Use::look, plain},
    {SYS_llistxattr, Use::look, plain, -1, false},
    {SYS_inotify_add_watch, Use::look, {-1, 1}},
    {SYS_execve, Use::run, plain},
    {SYS_execveat, Use::look, at, 4},
    {SYS_truncate, Use::truncate, plain},
    {SYS_fchmodat, Use::alter, at},
    {fchmodat2, Use::alter, at, 3},
    {SYS_fchownat, Use::alter, at, 4},
    {SYS_utimensat, Use::alter, at, 3},
    {SYS_setxattr, Use::alter, plain},
    {SYS_lsetxattr, Use::alter, plain, -1, false},
    {SYS_removexattr, Use::alter, plain},
    {SYS_lremovexattr, Use::alter, plain, -1, false},
    {.number = SYS_fchmod, .use = Use::alter_open, .twin = SYS_fchmodat},
    {.number = SYS_fchown, .use = Use::alter_open, .twin = SYS_fchownat},
    {.number = SYS_fsetxattr, .use = Use::alter_open, .twin = SYS_setxattr},
    {.number = SYS_fremovexattr, .use = Use::alter_open, .twin = SYS_removexattr},
    {SYS_mkdirat, Use::make_folder, at, -1, false},
    {SYS_mknodat, Use::make, at, -1, false},
    {SYS_symlinkat, Use::make, {1, 2}, -1, false},
    {SYS_unlinkat, Use::unlink, at, 2, false},
    {SYS_renameat, Use::rename, at, -1, false, {2, 3}},
    {SYS_renameat2, Use::rename, at, 4, false, {2, 3}},
    {SYS_linkat, Use::link, at, 4, false, {2, 3}},
    {SYS_bind, Use::bind},
    {SYS_connect, Use::connect},
    {SYS_mount, Use::escape},
    {move_mount, Use::escape},
    {SYS_chroot, Use::escape},
    {SYS_pivot_root, Use::escape},
    {SYS_open_by_handle_at, Use::escape},
#ifdef __x86_64__
    {SYS_open, Use::open, plain, 1},
    {SYS_creat, Use::create, plain},
    {SYS_stat, Use::stat, plain},
    {SYS_lstat, Use::stat, plain, -1, false},
    {SYS_access, Use::look, plain},
    {SYS_readlink, Use::read_link, plain, -1, false},
    {SYS_chmod, Use::alter, plain},
    {SYS_chown, Use::alter, plain},
    {SYS_lchown, Use::alter, plain, -1, false},
    {SYS_utime, Use::alter, plain},
    {SYS_utimes, Use::alter, plain},
    {SYS_futimesat, Use::alter, at},
    {SYS_mkdir, Use::make_folder, plain, -1, false},
    {SYS_mknod, Use::make, plain, -1, false},
    {SYS_symlink, Use::make, {-1, 1}, -1, false},
    {SYS_unlink, Use::unlink, plain, -1, false},
    {SYS_rmdir, Use::remove_folder, plain, -1, false},
    {SYS_rename, Use::rename, plain, -1, false, {-1, 1}},
    {SYS_link, Use::link, plain, -1, false, {-1, 1}},
#endif
});

#ifdef __x86_64__
constexpr std::uint32_t processor = AUDIT_ARCH_X86_64;
#else
constexpr std::uint32_t processor = AUDIT_ARCH_AARCH64;
#endif

class Filter {
 public:
  void load(std::size_t offset) { add(BPF_LD | BPF_W | BPF_ABS, offset); }
  /// The next so many instructions run only where the comparison with what was loaded holds.
  void where(std::uint16_t comparison, std::size_t value, std::uint8_t instructions = 1) {
    add(BPF_JMP | comparison | BPF_K, value).jf = instructions;
  }
  void unless_equal(std::size_t value) { add(BPF_JMP | BPF_JEQ | BPF_K, value).jt = 1; }
  void give(std::uint32_t action) { add(BPF_RET | BPF_K, action); }

  sock_fprog program() { return {static_cast<unsigned short>(code_.size()), code_.data()}; }

 private:
  sock_filter& add(int operation, std::size_t value) {
    return code_.emplace_back(static_cast<std::uint16_t>(operation), 0, 0, static_cast<std::uint32_t>(value));
  }

  std::vector<sock_filter> code_;
};

Filter make_filter() {
  Filter filter;
  filter.load(offsetof(seccomp_data, arch));
  filter.unless_equal(processor);
  filter.give(SECCOMP_RET_KILL_PROCESS);
  filter.load(offsetof(seccomp_data, nr));
  // These change a file's flags through a descriptor that may be only for reading.
  constexpr auto changes_of_flags = std::to_array<std::size_t>({FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR});
  filter.where(BPF_JEQ, SYS_ioctl, 2 * changes_of_flags.size() + 2);
  filter.load(offsetof(seccomp_data, args) + sizeof(std::uint64_t));
  for (const auto request : changes_of_flags) {
    filter.where(BPF_JEQ, request);
    filter.give(SECCOMP_RET_ERRNO | ENOTTY);
  }
  filter.give(SECCOMP_RET_ALLOW);
  for (const auto& call : calls) {
    // The C library's fstat() is such a call with an empty path, and is too common to stop at.
    const bool may_be_fstat = call.use == Use::stat && call.flags >= 0;
    filter.where(BPF_JEQ, call.number, may_be_fstat ? 4 : 1);
    if (may_be_fstat) {
      filter.load(offsetof(seccomp_data, args) + sizeof(std::uint64_t) * call.flags);
      filter.where(BPF_JSET, AT_EMPTY_PATH);
      filter.give(SECCOMP_RET_ALLOW);
    }
    filter.give(SECCOMP_RET_TRACE);
  }
  // Whoever calls these has another way for older kernels, and for containers.
  for (const auto& [comparison, number] :
       {std::pair(BPF_JEQ, io_uring_setup), std::pair(BPF_JEQ, openat2), std::pair(BPF_JGT, last_known)}) {
    filter.where(comparison, number);
    filter.give(SECCOMP_RET_ERRNO | ENOSYS);
  }
  filter.give(SECCOMP_RET_ALLOW);
  return filter;
}

}  // namespace

const Call* find_call(long number) {
  const auto* call = std::ranges::find(calls, number, &Call::number);
  return call == calls.end() ? nullptr : call;
}

int install_filter() {
  auto filter = make_filter();
  const auto program = filter.program();
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return errno;
  // Without the flag, a kernel before 5.16 turns off some of the processor's speculation, which slows the training.
  for (const unsigned long flags : {SECCOMP_FILTER_FLAG_SPEC_ALLOW, 0UL}) {
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) == 0) return 0;
  }
  return errno;
}

}  // namespace repro::overlay
