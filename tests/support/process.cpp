#include "support/process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <sstream>
#include <stdexcept>

#include "common/system.hpp"
#include "common/text.hpp"

namespace repro::test {

namespace fs = std::filesystem;

Scratch::Scratch() : before_(fs::current_path()), path_(fs::temp_directory_path() / ("repro-test-" + random_id())) {
  fs::create_directory(path_);
  fs::current_path(path_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::current_path(before_, ignored);
  fs::remove_all(path_, ignored);
}

Process::Process(const std::vector<std::string>& command) : err_(memfd_create("stderr", MFD_CLOEXEC)) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("no pipe");
  fcntl(err_, F_SETFL, O_APPEND);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const auto& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  id_ = fork();
  if (id_ == 0) {
    setpgid(0, 0);
    // A test runner in the background ignores these, and a shell cannot trap what it inherits as ignored.
    for (const int signal : {SIGINT, SIGQUIT, SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_DFL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(ends[1], STDOUT_FILENO);
    dup2(err_, STDERR_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  close(ends[1]);
  out_ = ends[0];
}

Process::~Process() {
  if (id_ > 0 && kill(-id_, SIGKILL) == 0) waitpid(id_, nullptr, 0);
  close(out_);
  close(err_);
}

bool Process::read_more() {
  std::array<char, 4096> buffer{};
  const auto size = read(out_, buffer.data(), buffer.size());
  if (size > 0) result_.out.append(buffer.data(), static_cast<std::size_t>(size));
  return size > 0;
}

bool Process::wait_for_output(const std::string& text) {
  while (result_.out.find(text) == std::string::npos) {
    if (!read_more()) return false;
  }
  return true;
}

Result Process::finish() {
  while (read_more()) {
  }
  int status = 0;
  waitpid(id_, &status, 0);
  id_ = -1;
  if (WIFEXITED(status)) result_.status = WEXITSTATUS(status);
  if (WIFSIGNALED(status)) result_.signal = WTERMSIG(status);
  result_.err = read_file("/proc/self/fd/" + std::to_string(err_));
  return result_;
}

Result run(const std::vector<std::string>& command) { return Process(command).finish(); }

Result shell(const std::string& line) {
  return run({"bash", "-c", "PATH=" + shell_quoted(fs::path(REPRO_TOOL).parent_path().string()) + ":$PATH; " + line});
}

Result record(const std::string& log, const std::vector<std::string>& command) {
  std::vector<std::string> whole{REPRO_TOOL, "record", "--force", "-o", log, "--"};
  whole.insert(whole.end(), command.begin(), command.end());
  return run(whole);
}

std::vector<std::string> lines_of(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::string unwrapped(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return join(words, " ");
}

}  // namespace repro::test
