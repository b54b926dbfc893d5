#pragma once

#include "overlay/listings.hpp"
#include "overlay/saves.hpp"

namespace repro::overlay {

/// Makes each system call of a run act on its view. Most are only given another path, and the kernel does the rest.
/// Removing, renaming and linking change the view in several steps, and are done here, while no other call can begin.
class Redirector {
 public:
  /// `open_files` returns the real paths that the run has open for writing.
  Redirector(const Plan& plan, const std::function<std::set<std::string>()>& open_files);
  Redirector(const Redirector&) = delete;
  Redirector& operator=(const Redirector&) = delete;

  /// May throw `NeedsScratch`, and is then called again for the same call.
  void serve(Request& request);
  void finish(bool has_succeeded);

 private:
  void look(Request& request);
  void hear(Request& request, std::string_view message);
  void show_status(Request& request);
  void read_link(Request& request);
  void working_folder(Request& request);
  void run(Request& request);
  void open(Request& request, int flags);
  std::string path_to_write(const Found& found, int flags);
  void alter(Request& request);
  void alter_open(Request& request);
  void remove(Request& request, bool is_folder);
  void rename(Request& request);
  void link(Request& request);
  void name_socket(Request& request, bool makes);

  Plan plan_;
  View view_;
  Saves saves_;
  Listings listings_;
  bool trains_ = false;
};

}  // namespace repro::overlay
