// Ownership, errors and locking for HDF5's C API.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace repro::log {

/// Must be held around every HDF5 call. It keeps our threads apart, keeps fork() from copying HDF5 in the middle
/// of a call, and silences HDF5's own printing only for as long, since the program may use the same library.
class Hdf5Scope {
 public:
  Hdf5Scope();
  ~Hdf5Scope();
  Hdf5Scope(const Hdf5Scope&) = delete;
  Hdf5Scope& operator=(const Hdf5Scope&) = delete;

  static void guard_forks();

 private:
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

/// Names the file that HDF5 is about to read, for `exit_where_hdf5_crashes`. Call within an Hdf5Scope.
void note_file_in_use(std::string_view path);

/// Throws an Error with HDF5's innermost message. Callers add the file and the remedy.
[[noreturn]] void throw_hdf5_error();

template <typename Status>
Status check(Status status) {
  if (status < 0) throw_hdf5_error();
  return status;
}

/// Owns an HDF5 identifier of any kind.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): passed straight to HDF5

 private:
  hid_t id_ = -1;
};

Handle create_group(hid_t parent, const std::string& name);

/// Properties for opening a dataset.
Handle with_chunk_cache(std::size_t bytes);

/// Whether `name` exists. Throws where it is a link that could lead out of the file.
bool has_child(hid_t parent, const std::string& name);

void write_attribute(hid_t object, const char* name, std::int64_t value);
std::optional<std::int64_t> read_attribute(hid_t object, const char* name);

}  // namespace repro::log
