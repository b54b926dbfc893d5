// Runs a command, and prints its peak memory in KiB. A child's peak starts at its parent's, so the parent must be
// small.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

int main(int /*count*/, char** arguments) {
  if (fork() == 0) _exit(execvp(arguments[1], arguments + 1));
  int status = 0;
  rusage usage{};
  wait3(&status, 0, &usage);
  std::fprintf(stderr, "\n%ld\n", usage.ru_maxrss);
  return WEXITSTATUS(status);
}
