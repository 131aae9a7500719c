// The command as a process: its second process, its CPUs, and copies of it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>
#include <vector>

#include "command.h"
#include "folder.h"
#include "perf/sockets.h"

namespace polyrail::cli {
namespace {

using testing::HasSubstr;

// Once the run is under way.
pid_t second_process_of(const Command& command) {
  EXPECT_THAT(command.await_out_line(), HasSubstr("size"));
  const std::string pid = std::to_string(command.pid());
  pid_t child = 0;
  std::ifstream{"/proc/" + pid + "/task/" + pid + "/children"} >> child;
  return child;
}

std::vector<int> cpus_of(pid_t pid) {
  cpu_set_t set{};
  EXPECT_EQ(sched_getaffinity(pid, sizeof set, &set), 0);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

TEST(CliSecondProcess, ItsDeathIsAnError) {
  for (const std::string options :
       {"latency --rails shm", "bandwidth --rails shm", "latency --rails tcp:lo",
        "bandwidth --rails tcp:lo", "write --rails shm --memory shared",
        "read --rails tcp:lo --target idle"}) {
    SCOPED_TRACE(options);
    Command command{"perf " + options + endless_run()};
    const pid_t second = second_process_of(command);
    ASSERT_GT(second, 0);
    ASSERT_EQ(kill(second, SIGKILL), 0);
    const Outcome outcome = command.finish();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("the second process"));
  }
}

TEST(CliSecondProcess, DiesWithTheFirstEvenWhileStopped) {
  Command command{"perf bandwidth" + endless_run()};
  const pid_t second = second_process_of(command);
  ASSERT_GT(second, 0);
  const Descriptor exit_watch{static_cast<int>(syscall(SYS_pidfd_open, second, 0))};
  ASSERT_TRUE(exit_watch);
  ASSERT_EQ(kill(second, SIGSTOP), 0);
  ASSERT_EQ(kill(command.pid(), SIGKILL), 0);
  if (!await_events(exit_watch, POLLIN,
                    std::chrono::steady_clock::now() + std::chrono::minutes{1})) {
    kill(second, SIGKILL);
    FAIL() << "the second process outlived the first";
  }
}

TEST(CliSecondProcess, EachProcessTakesItsOwnCpu) {
  const auto allowed = cpus_of(0);
  const Command command{"perf latency --cpus " + std::to_string(allowed.back()) + "," +
                        std::to_string(allowed.front()) + endless_run()};
  const pid_t second = second_process_of(command);
  ASSERT_GT(second, 0);
  EXPECT_THAT(cpus_of(command.pid()), testing::ElementsAre(allowed.back()));
  EXPECT_THAT(cpus_of(second), testing::ElementsAre(allowed.front()));
}

TEST(CliSecondProcess, ItsOwnErrorReachesTheUser) {
  const Outcome outcome = run("perf latency --cpus " + std::to_string(sched_getcpu()) + ",1023");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the second process failed: --cpus: cannot run on CPU 1023"));
}

TEST(CliCopy, RunsWithNoOtherFile) {
  const Folder root;
  const Command command{"perf latency" + endless_run(),
                        {.program = root.take(COMMAND_FILE, "bin")}};
  EXPECT_THAT(command.await_out_line(), HasSubstr("latency_ns"));
  std::string maps;
  std::getline(std::ifstream{"/proc/" + std::to_string(command.pid()) + "/maps"}, maps, '\0');
  EXPECT_THAT(maps, testing::Not(HasSubstr("libpolyrail")));
}

}  // namespace
}  // namespace polyrail::cli
