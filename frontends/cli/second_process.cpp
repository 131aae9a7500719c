// Forks, ties the child's life to the parent's, and reaps it.
#include "second_process.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <exception>
#include <iostream>

#include "fail.h"

namespace polyrail::cli {
namespace {

// Never returns, so that the child cannot unwind into the parent's frames.
[[noreturn]] void run_child(pid_t parent, const std::function<int(Descriptor)>& body,
                            Descriptor socket) noexcept {
  int status = 1;
  try {
    // The parent may have died before the request took effect.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent) {
      status = body(std::move(socket));
    }
  } catch (const std::exception& error) {
    std::cerr << "second process: " << error.what() << '\n';
  }
  _exit(status);
}

// Gives the wait status, or zero where an inherited SIG_IGN for SIGCHLD has thrown it away.
int reap(pid_t pid) {
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

SecondProcess::SecondProcess(const std::function<int(Descriptor)>& body) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot make a socket pair: {}", error_text());
  }
  socket_ = Descriptor{ends[0]};
  Descriptor theirs{ends[1]};
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail("cannot start the second process: {}", error_text());
  if (pid_ == 0) {
    socket_ = Descriptor{};
    run_child(parent, body, std::move(theirs));
  }
}

SecondProcess::~SecondProcess() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  reap(pid_);
}

void SecondProcess::join() {
  const int status = reap(std::exchange(pid_, 0));
  if (WIFSIGNALED(status)) fail("the second process was killed by signal {}", WTERMSIG(status));
  if (status != 0) fail("the second process ended with status {}", WEXITSTATUS(status));
}

}  // namespace polyrail::cli
