// Building the parts that depend on LibTorch's layouts, for the user's own torch.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace repro::commands {

struct SetupRequest {
  std::string python = "python3";    // whose torch is meant,
  std::filesystem::path libtorch{};  // unless this folder is given: then unmodified C++ programs are served too
  std::string compiler = "c++";
  bool force = false;
  std::function<void(std::string_view)> say;
};

void set_up(const SetupRequest& request);

}  // namespace repro::commands
