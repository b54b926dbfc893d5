#include "log/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "common/system.hpp"
#include "log/driver.hpp"
#include "log/format.hpp"
#include "repro/error.hpp"

namespace repro::log {

OutputFile::OutputFile(const std::filesystem::path& path) : temporary_(temporary_beside(absolute(path))) {
  const int descriptor = above_standard_streams(open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (descriptor < 0) throw Error(error_text(errno));
  raw_ = std::make_shared<RawFile>(descriptor);
  try {
    in_use_.emplace(temporary_);
    const Hdf5Scope scope;
    driver_ = register_driver();
    file_ = create_file(driver_, raw_, temporary_.c_str());
    write_attribute(file_, format_attribute, format_version);
    streams_ = create_group(file_, "streams");
  } catch (...) {
    unlink(temporary_.c_str());
    throw;
  }
}

OutputFile::~OutputFile() {
  if (!temporary_.empty() && raw_->owner == getpid()) unlink(temporary_.c_str());
}

void OutputFile::start_live_writing() {
  const Hdf5Scope scope;
  streams_ = {};
  // Starting SWMR rereads what it wrote, so a full disk must be noticed first.
  check(H5Fflush(file_, H5F_SCOPE_LOCAL));
  check_writes();
  check(H5Fstart_swmr_write(file_));
  check_writes();
}

bool OutputFile::publish(const std::filesystem::path& path, bool overwrite) {
  if (!move_into_place(temporary_, path, overwrite)) return false;
  temporary_.clear();
  return true;
}

void OutputFile::check_writes() const {
  if (raw_->error != 0) throw Error(error_text(raw_->error));
}

void OutputFile::close(bool durable) {
  streams_ = {};
  file_ = {};
  if (durable && raw_->error == 0 && fsync(raw_->descriptor) != 0 && errno != EINVAL) raw_->error = errno;
  check_writes();
}

}  // namespace repro::log
