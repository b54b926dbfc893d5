// Where a C++ program is calling from, as addresses that launch/call_sites.hpp turns into lines once it has ended.
// The preloaded library uses this too, so it needs only the C library.
#pragma once

#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

namespace repro {

/// Callers are written as "@train+0x1a2b|libmodel.so+0x3c4d", from the innermost on.
inline constexpr char callers_mark = '@';
/// Of the launch's file that lists the paths of those binaries, one to a line.
inline constexpr const char* binaries_ending = ".binaries";

using Callers = std::array<char, 1024>;

struct Binary {
  const char* path = nullptr;  // empty for the executable, and null where there is none
  std::uintptr_t base = 0;
  std::uintptr_t start = 0;  // of the segment that has the address
  std::uintptr_t size = 0;
};

/// Not by dladdr, which also searches LibTorch's symbols one by one.
inline Binary binary_of(const void* address) {
  std::pair search(reinterpret_cast<std::uintptr_t>(address), Binary());
  const auto look = [](dl_phdr_info* binary, std::size_t /*size*/, void* context) {
    auto& [wanted, found] = *static_cast<decltype(search)*>(context);
    for (const auto& part : std::span(binary->dlpi_phdr, binary->dlpi_phnum)) {
      if (part.p_type == PT_LOAD && wanted - binary->dlpi_addr - part.p_vaddr < part.p_memsz)
        found = {binary->dlpi_name, binary->dlpi_addr, binary->dlpi_addr + part.p_vaddr, part.p_memsz};
    }
    return found.path ? 1 : 0;
  };
  dl_iterate_phdr(look, &search);
  return search.second;
}

inline std::string_view name_in(std::string_view path) { return path.substr(path.rfind('/') + 1); }

inline bool is_the_programs(const Binary& binary) {
  constexpr std::array<std::string_view, 10> others{"libtorch",   "libc10",  "librepro", "libstdc++", "libc.",
                                                    "libpthread", "libgomp", "libomp",   "libgcc",    "ld-"};
  return std::ranges::none_of(others, [&](std::string_view it) { return name_in(binary.path).starts_with(it); });
}

inline const char* path_of(const Binary& binary) {
  static const auto own = [] {
    std::array<char, PATH_MAX> path{};
    return readlink("/proc/self/exe", path.data(), path.size() - 1) > 0 ? path : decltype(path)();
  }();
  return binary.path[0] == '\0' ? own.data() : binary.path;
}

/// Past the preloaded library, whose journal is of the program's own files.
inline void append_to(const char* path, const char* line) {
  const auto file =
      static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  if (file < 0) return;
  dprintf(file, "%s\n", line);
  close(file);
}

inline void note_binary(const Binary& binary) {
  static std::array<std::atomic<const char*>, 64> noted{};
  const char* folder = std::getenv("REPRO_RECORD_FOLDER");
  const char* launch = std::getenv("REPRO_RECORD_LAUNCH");
  for (auto& slot : noted) {
    const char* known = nullptr;
    if (slot.compare_exchange_strong(known, binary.path)) break;
    if (known == binary.path) return;
  }
  if (!folder || !launch) return;
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/launch-%s%s", folder, launch, binaries_ending);
  append_to(path.data(), path_of(binary));
}

/// Empty where none is the program's. Several are kept, since LibTorch's templates are compiled into the program.
inline Callers program_callers() {
  constexpr int most_kept = 8;
  std::array<void*, 96> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  Callers text{};
  Binary binary;
  bool is_own = false;
  for (int i = 0, kept = 0; i < depth && kept < most_kept; ++i) {
    // Most frames lie in the same library as the last, and a search takes longer than unwinding one.
    if (reinterpret_cast<std::uintptr_t>(frames[i]) - binary.start >= binary.size) {
      binary = binary_of(frames[i]);
      is_own = binary.path && is_the_programs(binary);
    }
    if (!is_own) continue;
    note_binary(binary);
    // A return address belongs to what follows the call.
    const auto offset = reinterpret_cast<std::uintptr_t>(frames[i]) - 1 - binary.base;
    const auto used = std::strlen(text.data());
    const auto name = name_in(path_of(binary));
    std::snprintf(&text[used], text.size() - used, "%c%.*s+%#zx", kept++ == 0 ? callers_mark : '|',
                  static_cast<int>(name.size()), name.data(), offset);
  }
  return text;
}

}  // namespace repro
