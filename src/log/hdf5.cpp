#include "log/hdf5.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>

#include "log/crashes.hpp"
#include "repro/error.hpp"

namespace repro::log {
namespace {

std::mutex hdf5_mutex;
thread_local int scope_depth = 0;
std::atomic<std::uint64_t> scopes_entered = 0;
std::array<char, 4096> file_in_use{};

void lock_for_fork() { hdf5_mutex.lock(); }
void unlock_after_fork() { hdf5_mutex.unlock(); }

herr_t keep_innermost(unsigned /*index*/, const H5E_error2_t* error, void* message) {
  *static_cast<std::string*>(message) = error->desc ? error->desc : "";
  return 0;
}

}  // namespace

void Hdf5Scope::guard_forks() {
  [[maybe_unused]] static const int registered = pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
}

Hdf5Scope::Hdf5Scope() {
  scopes_entered.fetch_add(1, std::memory_order_relaxed);
  if (scope_depth++ > 0) return;
  guard_forks();
  hdf5_mutex.lock();
  H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Hdf5Scope::~Hdf5Scope() {
  if (--scope_depth > 0) return;
  H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
  hdf5_mutex.unlock();
}

void note_file_in_use(std::string_view path) {
  file_in_use[path.copy(file_in_use.data(), file_in_use.size() - 1)] = '\0';
}

Hdf5Activity hdf5_activity() {
  return {scope_depth > 0 && file_in_use[0] != '\0' ? file_in_use.data() : nullptr, scopes_entered};
}

void throw_hdf5_error() {
  std::string message = "unknown failure";
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep_innermost, &message);
  H5Eclear2(H5E_DEFAULT);
  throw Error("HDF5: " + message);
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Hdf5Scope scope;
  H5Idec_ref(id_);
}

Handle create_group(hid_t parent, const std::string& name) {
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_char_encoding(links, H5T_CSET_UTF8));
  return Handle(H5Gcreate2(parent, name.c_str(), links, H5P_DEFAULT, H5P_DEFAULT));
}

Handle with_chunk_cache(std::size_t bytes) {
  Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  check(H5Pset_chunk_cache(access, 17, bytes, 1.0));
  return access;
}

bool has_child(hid_t parent, const std::string& name) {
  if (check(H5Lexists(parent, name.c_str(), H5P_DEFAULT)) == 0) return false;
  H5L_info_t link{};
  check(H5Lget_info(parent, name.c_str(), &link, H5P_DEFAULT));
  if (link.type != H5L_TYPE_HARD) throw Error(fmt::format("\"{}\" is a link, which a log never has", name));
  return true;
}

void write_attribute(hid_t object, const char* name, std::int64_t value) {
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(object, name, H5T_STD_I64LE, space, H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, H5T_NATIVE_INT64, &value));
}

std::optional<std::int64_t> read_attribute(hid_t object, const char* name) {
  if (check(H5Aexists(object, name)) == 0) return std::nullopt;
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) != 1) return std::nullopt;
  std::int64_t value = 0;
  check(H5Aread(attribute, H5T_NATIVE_INT64, &value));
  return value;
}

}  // namespace repro::log
