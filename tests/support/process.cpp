#include "support/process.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/network.h"
#include "support/patience.h"

namespace polyrail::test {
namespace {

// Shared by all the processes of a test, since one that is killed has no exit status to tell by.
struct Verdict {
  std::atomic<bool> failed{false};
  std::array<char, 256> skipped{};
};

Verdict& verdict() {
  static Verdict* const shared = new (mmap(nullptr, sizeof(Verdict), PROT_READ | PROT_WRITE,
                                           MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Verdict;
  return *shared;
}

class NoteFailures : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) verdict().failed = true;
  }
};

// GCC 12's address sanitizer does not hold its allocator's locks across a fork, so a child hangs if
// another thread was allocating, as one does when it starts. This waits until the others sleep.
void let_threads_settle() {
  const auto is_running = [](const std::filesystem::path& task) {
    std::string stat;
    std::getline(std::ifstream(task / "stat"), stat);
    return stat.find(") R ") != std::string::npos || stat.find(") D ") != std::string::npos;
  };
  std::error_code no_proc;  // some tests hide it
  for (int tries = 0; tries < 200; ++tries) {
    int running = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_proc))
      running += is_running(task) ? 1 : 0;
    if (running <= 1) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

[[noreturn]] void live(const std::function<void(Line&)>& body, Line& line, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) exit_now();
  testing::UnitTest::GetInstance()->listeners().Append(new NoteFailures);
  try {
    body(line);
  } catch (const Skip& skip) {
    skip.reason.copy(verdict().skipped.data(), verdict().skipped.size() - 1);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "process " << getpid() << ": " << error.what();
  }
  std::exit(0);  // not _exit, which would leave out the leak check
}

}  // namespace

Child::Child(const std::function<void(Line&)>& body) {
  verdict();
  auto [ours, theirs] = Line::make_pair();
  const pid_t parent = getpid();
  if (sanitized && !thread_sanitized) let_threads_settle();
  std::fflush(nullptr);
  pid_ = checked(fork(), "fork");
  if (pid_ == 0) {
    ours = Line();
    live(body, theirs, parent);
  }
  line_ = std::move(ours);
}

Child::~Child() {
  if (!running_) return;
  if (std::uncaught_exceptions() == 0) {
    join();
  } else {
    ::kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
}

// Returns the wait status. A child that takes too long is killed.
int Child::await_change(int options, Clock::duration allowed) {
  int status = 0;
  const auto end = Clock::now() + allowed;
  for (auto pause = 50us; waitpid(pid_, &status, options | WNOHANG) == 0;) {
    if (Clock::now() > end) {
      ADD_FAILURE() << "process " << pid_ << " hangs";
      ::kill(pid_, SIGKILL);
      waitpid(pid_, &status, 0);
      break;
    }
    std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause, 2000us);
  }
  running_ = WIFSTOPPED(status);
  if (verdict().failed && !testing::Test::HasFailure()) ADD_FAILURE() << "a child failed, as above";
  return status;
}

void Child::stop() {
  checked(::kill(pid_, SIGSTOP), "kill");
  await_stop();
}

void Child::await_stop() {
  await_change(WUNTRACED, patience);
  if (!running_) throw std::runtime_error("a child ended where it should have stopped");
}

void Child::resume() { checked(::kill(pid_, SIGCONT), "kill"); }

void Child::kill() {
  checked(::kill(pid_, SIGKILL), "kill");
  await_death(SIGKILL);
}

void Child::await_death(int signal) {
  const int status = await_change(0, patience);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == signal)
      << "process " << pid_ << " ended otherwise, with wait status " << status;
}

void Child::join(Clock::duration allowed) {
  const int status = await_change(0, allowed);
  EXPECT_EQ(status, 0) << "is the wait status of process " << pid_;
}

void isolated(const std::function<void()>& body, Clock::duration allowed) {
  verdict().failed = false;
  verdict().skipped = {};
  Child([&](Line&) {
    try_own_network();
    body();
  }).join(allowed);
  if (verdict().skipped.front() != 0) GTEST_SKIP() << verdict().skipped.data();
}

void exit_now() {
  std::fflush(nullptr);
  _exit(0);
}

}  // namespace polyrail::test
