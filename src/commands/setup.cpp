#include "commands/setup.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "commands/installation.hpp"
#include "common/system.hpp"
#include "common/text.hpp"
#include "process/process_tree.hpp"
#include "repro/error.hpp"

namespace repro::commands {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

struct Torch {
  fs::path folder;
  std::string version;
  bool has_new_abi = true;
};

/// Returns what the command printed, and throws with the end of that where it fails.
std::string output_of(const Words& command, std::string_view remedy) {
  constexpr std::size_t most_shown = 1500;
  const auto file = temporary_beside(cache_folder() / "output");
  const auto outcome = process::run_process_tree(command, {}, file, [] { return true; });
  const auto output = read_file(file);
  fs::remove(file);
  if (outcome.start_error != 0)
    throw Error(fmt::format("cannot run {}: {}. {}", command.front(), error_text(outcome.start_error), remedy));
  if (outcome.exit_code == 0) return output;
  for (const auto& line :
       split(trimmed(std::string_view(output).substr(output.size() - std::min(output.size(), most_shown))), '\n'))
    warn(line);
  throw Error(fmt::format("{} failed. {}", command.front(), remedy));
}

/// conda keeps torch's headers and libraries in the environment's own folders.
fs::path torch_of(const std::string& python) {
  const auto* program =
      "import importlib.util, os, sys\n"
      "package = importlib.util.find_spec('torch').submodule_search_locations[0]\n"
      "print('\\nfound ' + (package if os.path.exists(package + '/include/ATen') else sys.base_prefix))";
  const auto output =
      output_of({python, "-c", program}, "Give --python the interpreter that has your torch, or give --libtorch.");
  return split(output.substr(output.rfind("\nfound ") + 7), '\n').at(0);
}

std::string word_after(const std::string& text, std::string_view start, std::string_view letters) {
  const auto at = text.find(start);
  return at == std::string::npos
             ? ""
             : text.substr(at + start.size(), text.find_first_not_of(letters, at + start.size()) - at - start.size());
}

Torch inspect(const fs::path& folder) {
  std::string version;
  for (const auto* header : {"include/torch/csrc/api/include/torch/version.h", "include/torch/headeronly/version.h"}) {
    const auto text = read_file(folder / header);
    const auto part = [&](const char* name) {
      return word_after(text, fmt::format("#define TORCH_VERSION_{} ", name), "0123456789");
    };
    if (!part("MAJOR").empty()) version = fmt::format("{}.{}.{}", part("MAJOR"), part("MINOR"), part("PATCH"));
  }
  const auto library = read_file(folder / "lib/libc10.so");
  if (version.empty() || library.empty()) {
    throw Error(fmt::format(
        "{} is no LibTorch: it lacks include/torch or lib/libc10.so. Give the folder that has both.", folder.string()));
  }
  // One of its own functions must tell, since it may also carry parts of the standard library in either ABI.
  return {absolute(folder), version, library.find("torchCheckFailEPKcS2_jRKSs") == std::string::npos};
}

/// The library appears whole or not at all.
void build(const SetupRequest& request, const Torch& torch, const fs::path& output, const Words& sources,
           const Words& libraries) {
  const auto source = support_folder() / "source";
  std::string unity;
  for (const auto& name : sources) unity += fmt::format("#include \"{}\"\n", name);
  const auto scratch = temporary_beside(output);
  const auto main = scratch.string() + ".cpp";
  write_file_atomically(main, unity);
  const auto include = torch.folder / "include";
  Words command{request.compiler,
                "-std=c++20",
                "-O2",
                "-DNDEBUG",
                fmt::format("-D_GLIBCXX_USE_CXX11_ABI={}", torch.has_new_abi ? 1 : 0),
                "-w",
                "-fPIC",
                "-shared",
                "-fvisibility=hidden",
                "-I",
                source,
                "-isystem",
                include,
                "-isystem",
                include / "torch/csrc/api/include",
                main,
                "-o",
                scratch,
                "-Wl,-z,nodelete",
                "-L",
                torch.folder / "lib",
                "-ltorch_cpu",
                "-lc10",
                "-ldl"};
  command.insert(command.end(), libraries.begin(), libraries.end());
  std::error_code ignored;
  try {
    output_of(command, "It takes a C++20 compiler, such as g++ 11 or later: install one, or name it with --compiler.");
  } catch (const Error&) {
    fs::remove(main, ignored);
    throw;
  }
  fs::remove(main, ignored);
  fs::rename(scratch, output);
}

Words attach_sources() {
  Words sources;
  for (const char* folder : {"source/libtorch/attach", "source/libtorch/adapter"}) {
    for (const auto& file : fs::directory_iterator(support_folder() / folder)) {
      if (file.path().extension() == ".cpp") sources.push_back(file.path());
    }
  }
  std::ranges::sort(sources);
  return sources;
}

}  // namespace

void set_up(const SetupRequest& request) {
  if (std::error_code error; fs::create_directories(cache_folder(), error), error) {
    throw Error(fmt::format("cannot create {}: {}. Set XDG_CACHE_HOME to a folder that is writable.",
                            cache_folder().string(), error.message()));
  }
  const auto torch = inspect(request.libtorch.empty() ? torch_of(request.python) : request.libtorch);
  const auto folder = "torch-" + torch.version;
  const auto make = [&](const char* what, const char* file, const Words& sources, const Words& libraries) {
    if (!request.force && (exists(cache_folder() / folder / file) || exists(support_folder() / folder / file))) {
      request.say(fmt::format("the {} for torch {} is built already; --force builds it anew", what, torch.version));
      return;
    }
    request.say(
        fmt::format("building the {} for torch {} into {}", what, torch.version, (cache_folder() / folder).string()));
    fs::create_directories(cache_folder() / folder);
    build(request, torch, cache_folder() / folder / file, sources, libraries);
  };
  make("tracer", "librepro_trace.so", {"libtorch/trace/tracer.cpp"}, {});
  if (request.libtorch.empty()) return;
  if (!torch.has_new_abi)
    throw Error(
        "this LibTorch has the pre-C++11 ABI, so C++ programs cannot be recorded. Use a build with the C++11 ABI, as "
        "all are from 2.7 on.");
  make("recorder", "librepro_attach.so", attach_sources(), {core_library()});
}

}  // namespace repro::commands
