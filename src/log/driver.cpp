#include "log/driver.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <limits>
#include <new>

#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

#include "common/system.hpp"
#include "repro/error.hpp"

namespace repro::log {
namespace {

// Tables are read front to back.
constexpr std::size_t metadata_cache_bytes = 128 << 10;

struct File : H5FD_t {
  std::shared_ptr<RawFile> raw;
  haddr_t allocated = 0;
};

File& file_of(H5FD_t* base) { return *static_cast<File*>(base); }
const File& file_of(const H5FD_t* base) { return *static_cast<const File*>(base); }

// Set while HDF5 opens a file, under the Hdf5Scope.
const std::shared_ptr<RawFile>* file_to_open = nullptr;

H5FD_t* open_file(const char* /*name*/, unsigned flags, hid_t /*access*/, haddr_t /*largest*/) {
  // To create a file, HDF5 first tries to open it as it is, to see whether it has that file open already.
  if (!file_to_open || !(flags & (H5F_ACC_TRUNC | H5F_ACC_SWMR_READ))) return nullptr;
  return new (std::nothrow) File{{}, *file_to_open};
}

herr_t close_file(H5FD_t* base) {
  delete &file_of(base);
  return 0;
}

int compare_files(const H5FD_t* a, const H5FD_t* b) { return a == b ? 0 : std::less<>()(a, b) ? -1 : 1; }

herr_t query_features(const H5FD_t* /*file*/, unsigned long* flags) {
  *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_SUPPORTS_SWMR_IO;
  return 0;
}

haddr_t get_allocated(const H5FD_t* base, H5FD_mem_t /*type*/) { return file_of(base).allocated; }

herr_t set_allocated(H5FD_t* base, H5FD_mem_t /*type*/, haddr_t address) {
  file_of(base).allocated = address;
  return 0;
}

haddr_t get_size(const H5FD_t* base, H5FD_mem_t /*type*/) { return file_of(base).raw->size; }

herr_t read_bytes(H5FD_t* base, H5FD_mem_t /*type*/, hid_t /*transfer*/, haddr_t address, size_t size, void* buffer) {
  auto* bytes = static_cast<char*>(buffer);
  size_t done = 0;
  while (done < size) {
    const auto got =
        pread(file_of(base).raw->descriptor, bytes + done, size - done, static_cast<off_t>(address + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return -1;
    if (got == 0) break;
    done += static_cast<size_t>(got);
  }
  std::memset(bytes + done, 0, size - done);
  return 0;
}

herr_t write_bytes(H5FD_t* base, H5FD_mem_t type, hid_t /*transfer*/, haddr_t address, size_t size,
                   const void* buffer) {
  auto& raw = *file_of(base).raw;
  raw.write(buffer, size, address);
  if (type == H5FD_MEM_DRAW) {
    raw.last_rows = buffer;
    raw.last_rows_address = address;
  }
  return 0;
}

herr_t truncate_file(H5FD_t* base, hid_t /*transfer*/, hbool_t /*closing*/) {
  auto& raw = *file_of(base).raw;
  const auto allocated = file_of(base).allocated;
  if (raw.size < allocated) {
    const char zero = 0;
    raw.write(&zero, 1, allocated - 1);
  } else if (raw.size > allocated && raw.may_write()) {
    if (ftruncate(raw.descriptor, static_cast<off_t>(allocated)) != 0) raw.error = errno;
  }
  raw.size = allocated;
  return 0;
}

// HDF5 marks a file as open for writing, which SWMR readers need, only where the driver offers to lock.
herr_t skip_lock(H5FD_t* /*file*/, hbool_t /*exclusive*/) { return 0; }
herr_t skip_unlock(H5FD_t* /*file*/) { return 0; }

/// A program that links another HDF5 lends it to us, and HDF5 aborts when headers and library disagree.
void check_library_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  if (major == H5_VERS_MAJOR && (major > 1 ? minor >= H5_VERS_MINOR : minor == H5_VERS_MINOR)) return;
  throw Error(fmt::format("the program uses HDF5 {}.{}, and repro-audit was built with {}.{}", major, minor,
                          H5_VERS_MAJOR, H5_VERS_MINOR));
}

}  // namespace

RawFile::RawFile(int open_descriptor) : descriptor(open_descriptor), owner(getpid()) {}

// A forked child may have closed the descriptor and reused its number.
RawFile::~RawFile() {
  if (owner == getpid()) close(descriptor);
}

bool RawFile::may_write() const { return error == 0 && owner == getpid(); }

void RawFile::write(const void* data, std::size_t count, std::uint64_t address) noexcept {
  if (may_write()) error = write_at(descriptor, data, count, address);
  size = std::max(size, address + count);
}

Handle register_driver() {
  check_library_version();
  H5FD_class_t driver{};
#if H5_VERSION_GE(1, 13, 2)
  driver.version = H5FD_CLASS_VERSION;
  driver.value = 471;  // from the range that HDF5 leaves for private use
#endif
  driver.name = "repro-audit";
  driver.maxaddr = std::numeric_limits<off_t>::max();
  driver.fc_degree = H5F_CLOSE_WEAK;
  driver.open = open_file;
  driver.close = close_file;
  driver.cmp = compare_files;
  driver.query = query_features;
  driver.get_eoa = get_allocated;
  driver.set_eoa = set_allocated;
  driver.get_eof = get_size;
  driver.read = read_bytes;
  driver.write = write_bytes;
  driver.truncate = truncate_file;
  driver.lock = skip_lock;
  driver.unlock = skip_unlock;
  const H5FD_mem_t free_lists[] = H5FD_FLMAP_DICHOTOMY;  // NOLINT(modernize-avoid-c-arrays)
  std::ranges::copy(free_lists, driver.fl_map);
  return Handle(H5FDregister(&driver));
}

Handle create_file(hid_t driver, const std::shared_ptr<RawFile>& raw, const char* name) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_driver(access, driver, nullptr));
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  // In SWMR mode HDF5 would retry a bad read for minutes, as after a failed write.
  check(H5Pset_metadata_read_attempts(access, 1));
  file_to_open = &raw;
  const hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access);
  file_to_open = nullptr;
  return Handle(file);
}

Handle open_to_read(hid_t driver, const std::shared_ptr<RawFile>& raw, const char* name) {
  struct stat status{};
  if (fstat(raw->descriptor, &status) != 0) throw Error(error_text(errno));
  raw->size = static_cast<std::uint64_t>(status.st_size);
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_driver(access, driver, nullptr));
  // A live writer can tear a read; a few tries cover that without waiting minutes on a damaged file.
  check(H5Pset_metadata_read_attempts(access, 20));
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  check(H5Pget_mdc_config(access, &cache));
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = cache.max_size = metadata_cache_bytes;
  check(H5Pset_mdc_config(access, &cache));
  file_to_open = &raw;
  // A killed writer's file opens only in SWMR mode.
  const hid_t file = H5Fopen(name, H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access);
  file_to_open = nullptr;
  return Handle(file);
}

}  // namespace repro::log
