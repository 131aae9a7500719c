// Transfers go on while the application makes no calls, and while cores or system calls are short.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <random>

#include "support/inspect.h"
#include "support/path.h"
#include "support/sandbox.h"

namespace polyrail::test {
namespace {

// Each side in turn posts and then waits on the line, so that its service thread has to do the
// work. The owner comes back at random moments, often in the middle of that.
Script take_turns(bool serves) {
  return [=](Side& side) {
    std::mt19937 random(serves ? 1 : 2);
    for (int round = 0; round < 40; ++round) {
      Buffer buffer = pattern(round % 3 == 0 ? small : large, round);
      const bool sends = (round % 2 == 0) == serves;
      if (!sends) fill(buffer, ~0U);
      const Request request = sends ? side.endpoint.send(side.peer, 1, buffer, {.more = true})
                                    : side.endpoint.receive(side.peer, 1, buffer);
      if (!serves) {
        if (round % 4 < 2) side.meet();
        if (round % 4 >= 2) std::this_thread::sleep_for(10us * (random() % 1500));
      }
      ASSERT_EQ(side.outcome(request), Status::ok);
      ASSERT_TRUE(holds(buffer, round));
      if (serves && round % 4 < 2) side.meet();
    }
  };
}

std::size_t data_segments_sent() {
  std::size_t segments = 0;
  for (const int fd : tcp_connections()) {
    tcp_info info{};
    socklen_t size = sizeof info;
    checked(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size), "getsockopt");
    segments += info.tcpi_data_segs_out;
  }
  return segments;
}

PATH_SUITE(Progress, remote_paths);

TEST_P(Progress, AHeldBatchLeavesWithNoFurtherCall) {
  static constexpr std::array bursts{1, 1, 2, 50, 5000, 1};
  run(
      [](Side& side) {
        const Buffer buffer = pattern(small, 1);
        for (const bool more : {true, false}) {
          for (const int burst : bursts) {
            for (int i = 0; i < burst; ++i) {
              ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer, {.silent = true, .more = more}));
            }
            side.meet();
            EXPECT_TRUE(side.idle());
          }
        }
      },
      [](Side& side) {
        for (int pass = 0; pass < 2; ++pass) {
          for (const int burst : bursts) {
            side.receive_all(1, small, burst);
            side.meet();
          }
        }
      });
}

TEST_P(Progress, ALargeMessageLeavesASleepingSender) {
  run(
      [](Side& side) {
        const Buffer buffer = pattern(huge, 1);
        const Request request = side.endpoint.send(side.peer, 1, buffer);
        side.meet();
        EXPECT_EQ(side.outcome(request), Status::ok);
      },
      [](Side& side) {
        side.receive(1, huge);
        side.meet();
      });
}

TEST_P(Progress, ALargeMessageReachesASleepingReceiver) {
  run(
      [](Side& side) {
        side.send(1, huge, {.level = Level::matched});
        side.meet();
      },
      [](Side& side) {
        Buffer buffer(huge);
        const Request request = side.endpoint.receive(any_peer, 1, buffer);
        side.meet();
        EXPECT_EQ(side.outcome(request), Status::ok);
        EXPECT_TRUE(holds(buffer, 1));
      });
}

TEST_P(Progress, OwnersAndServiceThreadsShareOneCore) {
  on_path([&] {
    keep_to_one_core();
    converse(config, take_turns(true), take_turns(false));
  });
}

TEST_P(Progress, TheServiceThreadTakesOverWithoutMembarrier) {
  on_path([&] {
    deny_system_calls({SYS_membarrier}, EPERM);
    converse(config, take_turns(true), take_turns(false));
  });
}

TEST_P(Progress, TheServiceThreadTakesOverWhenMembarrierStartsToFail) {
  run(
      [](Side& side) {
        const Buffer buffer = pattern(huge, 1);
        side.greet();
        side.endpoint.poll({});
        deny_system_calls({SYS_membarrier}, EPERM);
        const Request request = side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
        side.meet();
        EXPECT_EQ(side.outcome(request), Status::ok);
      },
      [](Side& side) {
        side.greet();
        side.receive(1, huge);
        side.meet();
      });
}

PATH_SUITE(Bursts, tcp_paths);

// On loopback every write of a few bytes is a segment.
TEST_P(Bursts, OfSmallMessagesShareSystemCalls) {
  static constexpr std::size_t count = 5000;
  run(
      [](Side& side) {
        side.greet();
        const Buffer buffer = pattern(8, 1);
        for (const bool more : {true, false}) {
          const std::size_t before = data_segments_sent();
          for (std::size_t i = 0; i < count; ++i) {
            ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer, {.silent = true, .more = more}));
          }
          side.meet();
          EXPECT_LT(data_segments_sent() - before, count / 10) << "with more = " << more;
        }
      },
      [](Side& side) {
        side.greet();
        for (int pass = 0; pass < 2; ++pass) {
          side.receive_all(1, 8, count);
          side.meet();
        }
      });
}

}  // namespace
}  // namespace polyrail::test
