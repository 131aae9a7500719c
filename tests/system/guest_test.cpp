// The library is a good guest in its process.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

// A sanitizer may start a thread of its own along with the program's first.
std::vector<int> threads_at_rest() {
  pid_t first = 0;
  std::jthread([&] { first = gettid(); }).join();
  std::vector<int> threads = thread_ids();
  std::erase(threads, first);
  return threads;
}

// A set of signals from a thread's status file, such as "SigBlk:".
std::uint64_t signal_set(int thread, const std::string& name) {
  std::ifstream status("/proc/self/task/" + std::to_string(thread) + "/status");
  for (std::string word; status >> word && word != name;) {
  }
  std::uint64_t set = 0;
  status >> std::hex >> set;
  return set;
}

void exchange(Side& side, bool serves) {
  if (serves) side.send(1, large);
  side.receive(1, large);
  if (!serves) side.send(1, large);
  side.greet();
}

PATH_SUITE(Guest, remote_paths);

TEST_P(Guest, LeavesNoDescriptorThreadOrMappingBehind) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) { exchange(side, false); });
    const std::vector<int> threads = threads_at_rest();
    const std::vector<int> descriptors = open_descriptors();
    {
      Side side(config, child.line());
      EXPECT_GE(side.endpoint.descriptor(), 0);
      exchange(side, true);
    }
    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_EQ(shared_mappings(), std::vector<std::string>());
    await("the threads to end", [&] { return thread_ids() == threads; });
    child.line().hang_up();
  });
}

TEST_P(Guest, KeepsNothingOpenForPeersThatHaveLeft) {
  constexpr int visitors = 20;
  run(
      [](Side& side) {
        side.meet();
        const std::vector<int> descriptors = open_descriptors();
        const std::vector<std::string> mappings = shared_mappings();
        side.meet();
        for (int i = 0; i < visitors; ++i) {
          Buffer buffer(large);
          ASSERT_EQ(side.outcome(side.endpoint.receive(any_peer, 1, buffer)), Status::ok);
        }
        await("the links' resources",
              [&] { return open_descriptors() == descriptors && shared_mappings() == mappings; });
      },
      [&](Side& side) {
        side.meet();
        side.meet();
        const Context context(config);
        const Buffer buffer(large);
        for (int i = 0; i < visitors; ++i) {
          Endpoint visitor(context);
          ASSERT_TRUE(visitor.send(visitor.add_peer(side.peer_address), 1, buffer));
        }
      });
}

TEST_P(Guest, KeepsOutOfSignalsAndOutOfProgramsThatAreStarted) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) { exchange(side, false); });
    const std::vector<int> threads = threads_at_rest();
    const std::vector<int> descriptors = open_descriptors();
    const auto own_signals = [] {
      return std::array{signal_set(gettid(), "SigBlk:"), signal_set(gettid(), "SigIgn:"),
                        signal_set(gettid(), "SigCgt:")};
    };
    const auto signals = own_signals();

    Side side(config, child.line());
    exchange(side, true);
    EXPECT_EQ(own_signals(), signals);
    for (const int thread : thread_ids()) {
      if (std::ranges::count(threads, thread) != 0) continue;
      for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGALRM, SIGCHLD, SIGPIPE}) {
        EXPECT_EQ((signal_set(thread, "SigBlk:") >> (signal - 1)) & 1U, 1U) << "signal " << signal;
      }
    }
    for (const int fd : open_descriptors()) {
      if (std::ranges::count(descriptors, fd) == 0) {
        EXPECT_NE(fcntl(fd, F_GETFD), 0) << "descriptor " << fd << " stays open across exec";
      }
    }
    side.line.hang_up();
  });
}

TEST_P(Guest, ShortOfDescriptorsThrowsAndLeavesNothingBehind) {
  on_path([&] {
    rlimit usual{};
    checked(getrlimit(RLIMIT_NOFILE, &usual), "getrlimit");
    const Context context(config);
    const std::vector<int> descriptors = open_descriptors();
    Status status = Status::out_of_resources;
    for (rlim_t limit = 3; status == Status::out_of_resources; ++limit) {
      const rlimit scarce{.rlim_cur = limit, .rlim_max = usual.rlim_max};
      checked(setrlimit(RLIMIT_NOFILE, &scarce), "setrlimit");
      status = thrown_by([&] { Endpoint{context}; });
      checked(setrlimit(RLIMIT_NOFILE, &usual), "setrlimit");
      ASSERT_EQ(open_descriptors(), descriptors) << "with a limit of " << limit;
    }
    EXPECT_EQ(status, Status::ok);
  });
}

PATH_SUITE(Idle, each_rail);

// The bound is far above the promise, and far below what any polling would cost.
TEST_P(Idle, AnEndpointSleepsInAWaitAndOutsideOne) {
  static constexpr auto time = 400ms;
  run(
      [](Side& side) {
        exchange(side, true);
        const Request request = side.endpoint.receive(side.peer, 2, {});
        const auto before = processor_time();
        EXPECT_TRUE(side.pending(request, time));
        const auto between = processor_time();
        std::this_thread::sleep_for(time);
        EXPECT_LT(between - before, time / 10);
        EXPECT_LT(processor_time() - between, time / 10);
      },
      [](Side& side) { exchange(side, false); });
}

TEST_P(Idle, ASignalHandlerDoesNotEndAWaitEarly) {
  run(
      [](Side& side) {
        struct sigaction action{};
        action.sa_handler = [](int) {};
        checked(sigaction(SIGUSR1, &action, nullptr), "sigaction");
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, {})), Status::ok);
      },
      [](Side& side) {
        await("a link", [&] { return side.links() == 1; });
        for (int i = 0; i < 20; ++i) {
          kill(getppid(), SIGUSR1);
          std::this_thread::sleep_for(1ms);
        }
        side.send(1, 0);
      });
}

}  // namespace
}  // namespace polyrail::test
