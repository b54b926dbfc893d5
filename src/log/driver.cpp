#include "log/driver.hpp"

#include <fmt/format.h>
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

struct File : H5FD_t {
  std::shared_ptr<Sink> sink;
  haddr_t allocated = 0;
};

File& file_of(H5FD_t* base) { return *static_cast<File*>(base); }
const File& file_of(const H5FD_t* base) { return *static_cast<const File*>(base); }

// Set while create_file runs, under the Hdf5Scope.
const std::shared_ptr<Sink>* sink_to_open = nullptr;

H5FD_t* open_file(const char* /*name*/, unsigned flags, hid_t /*access*/, haddr_t /*largest*/) {
  // HDF5 first tries to open the name as it is, to see whether it has that file open already.
  if (!sink_to_open || !(flags & H5F_ACC_TRUNC)) return nullptr;
  return new (std::nothrow) File{{}, *sink_to_open};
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

haddr_t get_size(const H5FD_t* base, H5FD_mem_t /*type*/) { return file_of(base).sink->size; }

herr_t read_bytes(H5FD_t* base, H5FD_mem_t /*type*/, hid_t /*transfer*/, haddr_t address, size_t size, void* buffer) {
  auto* bytes = static_cast<char*>(buffer);
  size_t done = 0;
  while (done < size) {
    const auto got =
        pread(file_of(base).sink->descriptor, bytes + done, size - done, static_cast<off_t>(address + done));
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
  auto& sink = *file_of(base).sink;
  sink.write(buffer, size, address);
  if (type == H5FD_MEM_DRAW) {
    sink.last_rows = buffer;
    sink.last_rows_address = address;
  }
  return 0;
}

herr_t truncate_file(H5FD_t* base, hid_t /*transfer*/, hbool_t /*closing*/) {
  auto& sink = *file_of(base).sink;
  const auto allocated = file_of(base).allocated;
  if (sink.size < allocated) {
    const char zero = 0;
    sink.write(&zero, 1, allocated - 1);
  } else if (sink.size > allocated && sink.may_write()) {
    if (ftruncate(sink.descriptor, static_cast<off_t>(allocated)) != 0) sink.error = errno;
  }
  sink.size = allocated;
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

Sink::Sink(int open_descriptor) : descriptor(open_descriptor), owner(getpid()) {}

// A forked child may have closed the descriptor and reused its number.
Sink::~Sink() {
  if (owner == getpid()) close(descriptor);
}

bool Sink::may_write() const { return error == 0 && owner == getpid(); }

void Sink::write(const void* data, std::size_t count, std::uint64_t address) noexcept {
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

Handle create_file(hid_t driver, const std::shared_ptr<Sink>& sink, const char* name) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_driver(access, driver, nullptr));
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  // In SWMR mode HDF5 would retry a bad read for minutes, as after a failed write.
  check(H5Pset_metadata_read_attempts(access, 1));
  sink_to_open = &sink;
  const hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access);
  sink_to_open = nullptr;
  return Handle(file);
}

}  // namespace repro::log
