// The three ways to take completions, and that none of them sleeps through one.
#include <sys/epoll.h>

#include <random>

#include "support/path.h"

namespace polyrail::test {
namespace {

// Takes completions as an application's own event loop would.
class EventLoop {
 public:
  explicit EventLoop(Endpoint& endpoint) : endpoint_(endpoint) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, endpoint.descriptor(), &event), "epoll_ctl");
  }

  Completion next() {
    const Deadline deadline("the descriptor");
    Completion completion;
    while (endpoint_.poll({&completion, 1}).empty()) {
      if (endpoint_.arm() == Status::ok) {
        epoll_event event{};
        epoll_wait(epoll_.get(), &event, 1, static_cast<int>(patience / 1ms));
      }
      deadline.check();
    }
    return completion;
  }

 private:
  Endpoint& endpoint_;
  Descriptor epoll_{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
};

// A ping-pong whose gaps let messages arrive at every stage of falling asleep. A few gaps are long
// enough for the service thread to take over, and a few messages need several wake-ups.
void rally(Side& side, bool serves, const std::function<Completion()>& next) {
  std::mt19937 random(serves ? 1 : 2);
  const Buffer out(large);
  Buffer in(large);
  for (int round = 0; round < (sanitized ? 1000 : 5000); ++round) {
    spin_for(100ns * (random() % 400));
    if (random() % 200 == 0) std::this_thread::sleep_for(1ms * (random() % 15));
    const bool sends = (round % 2 == 0) == serves;
    const std::size_t size = round % 101 == 0 ? large : 8;
    ASSERT_TRUE(sends ? side.endpoint.send(side.peer, 1, ConstBytes(out).first(size))
                      : side.endpoint.receive(side.peer, 1, in));
    ASSERT_EQ(next().status, Status::ok);
  }
}

PATH_SUITE(Waiting, remote_paths);

TEST_P(Waiting, AWaitThatTimedOutLeavesTheCompletionForTheNext) {
  run(
      [](Side& side) {
        side.greet();
        Buffer buffer(8);
        const Request request = side.endpoint.receive(side.peer, 1, buffer);
        const Completion first = side.endpoint.wait(request, 1ms);
        side.meet();
        side.arrival(2);
        EXPECT_EQ(first.status, Status::timed_out);
        const Completion second = side.finish(request);
        EXPECT_EQ(second.status, Status::ok);
        EXPECT_EQ(second.bytes, buffer.size());
        EXPECT_TRUE(holds(buffer, 1));
        side.receive(2, 0);
      },
      [](Side& side) {
        side.greet();
        side.meet();
        side.send(1, 8);
        side.send(2, 0);
      });
}

TEST_P(Waiting, WithNoTimeForItGivesTheCompletionsThatAreReady) {
  run(
      [](Side& side) {
        side.greet();
        for (std::uint64_t tag = 0; tag < 20; ++tag) {
          ASSERT_TRUE(side.endpoint.send(side.peer, tag, {}));
          std::array<Completion, 4> room;
          ASSERT_EQ(side.endpoint.wait(room, std::chrono::seconds(0)).size(), 1U);
          EXPECT_EQ(room[0].tag, tag);
        }
        const Request send = side.endpoint.send(side.peer, 20, {});
        EXPECT_EQ(side.endpoint.wait(send, std::chrono::seconds(0)).tag, 20U);
        EXPECT_EQ(side.endpoint.wait(send, std::chrono::seconds(0)).status, Status::not_found);
      },
      [](Side& side) {
        side.greet();
        for (std::uint64_t tag = 0; tag <= 20; ++tag) side.receive(tag, 0);
      });
}

TEST_P(Waiting, PollHandsOutEachCompletionOnceOldestFirst) {
  run(
      [](Side& side) {
        std::array<Completion, 3> room;
        EXPECT_TRUE(side.endpoint.poll(room).empty());
        for (std::uint64_t tag = 10; tag-- > 0;)
          ASSERT_TRUE(side.endpoint.receive(side.peer, tag, {}));
        side.meet();
        std::uint64_t expected = 0;
        await("ten completions", [&] {
          for (const Completion& each : side.endpoint.poll(room)) EXPECT_EQ(each.tag, expected++);
          return expected >= 10;
        });
        EXPECT_TRUE(side.idle());
      },
      [](Side& side) {
        side.meet();
        for (std::uint64_t tag = 0; tag < 10; ++tag) side.send(tag, 0);
      });
}

TEST_P(Waiting, ATimeoutEndsTheWaitAndNotTheOperation) {
  run(
      [](Side& side) {
        const Request request = side.endpoint.receive(side.peer, 1, {});
        std::array<Completion, 1> room;
        const auto start = Clock::now();
        EXPECT_EQ(side.endpoint.wait(request, 0s).status, Status::timed_out);
        EXPECT_EQ(side.endpoint.wait(request, 20ms).status, Status::timed_out);
        EXPECT_EQ(side.endpoint.wait(room, 20ms).status, Status::timed_out);
        EXPECT_GE(Clock::now() - start, 40ms);
        side.meet();
        EXPECT_EQ(side.endpoint.wait(request, forever).status, Status::ok);
      },
      [](Side& side) {
        side.meet();
        side.send(1, 0);
      });
}

TEST_P(Waiting, ForOneRequestLeavesTheOthersQueued) {
  run(
      [](Side& side) {
        std::vector<Request> requests;
        for (std::uint64_t tag = 0; tag < 3; ++tag)
          requests.push_back(side.endpoint.receive(side.peer, tag, {}));
        side.meet();
        side.receive(3, 0);
        EXPECT_GE(side.endpoint.descriptor(), 0);
        EXPECT_EQ(side.endpoint.arm(), Status::busy);
        EXPECT_EQ(side.endpoint.wait(requests[1], 0s).status, Status::ok);
        EXPECT_EQ(side.next().tag, 0U);
        EXPECT_EQ(side.next().tag, 2U);
        EXPECT_EQ(side.outcome(requests[0]), Status::not_found);
      },
      [](Side& side) {
        side.meet();
        for (std::uint64_t tag = 0; tag < 4; ++tag) side.send(tag, 0);
      });
}

TEST_P(Waiting, NoWakeUpIsLostInWait) {
  config.spin = 0s;
  run([](Side& side) { rally(side, true, [&] { return side.next(); }); },
      [](Side& side) { rally(side, false, [&] { return side.next(); }); });
}

TEST_P(Waiting, NoWakeUpIsLostOnTheDescriptor) {
  config.spin = 0s;
  const auto play = [](bool serves) {
    return [=](Side& side) {
      EventLoop loop(side.endpoint);
      rally(side, serves, [&] { return loop.next(); });
    };
  };
  run(play(true), play(false));
}

TEST_P(Waiting, TheDescriptorTellsOfWhatTheServiceThreadCompleted) {
  run(
      [](Side& side) {
        side.greet();
        Buffer buffer(large);
        const Request request = side.endpoint.receive(side.peer, 1, buffer);
        const int descriptor = side.endpoint.descriptor();
        await("arming",
              [&] { return side.endpoint.poll({}).empty() && side.endpoint.arm() == Status::ok; });
        side.meet();
        side.meet();
        EXPECT_TRUE(readable(descriptor, patience));
        EXPECT_EQ(side.outcome(request), Status::ok);
      },
      [](Side& side) {
        side.greet();
        side.meet();
        side.send(1, large);
        side.meet();
      });
}

TEST_P(Waiting, ArmingAndTheDescriptorTellOfAMessageThatWasStored) {
  run(
      [](Side& side) {
        side.greet();
        const int descriptor = side.endpoint.descriptor();
        for (const bool armed : {false, true}) {
          if (armed) await("arming", [&] { return side.endpoint.arm() == Status::ok; });
          side.meet();
          side.meet();
          EXPECT_TRUE(armed ? readable(descriptor, patience) : side.endpoint.arm() == Status::busy);
        }
        for (int i = 0; i < 2; ++i) side.receive(1, 8);
      },
      [](Side& side) {
        side.greet();
        for (int i = 0; i < 2; ++i) {
          side.meet();
          const Buffer buffer = pattern(8, 1);
          const SendOptions stored{.level = Level::delivered};
          EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, buffer, stored)), Status::ok);
          side.meet();
        }
      });
}

TEST_P(Waiting, TheDescriptorTellsOfADeath) {
  run(
      [](Side& side) {
        side.greet();
        ASSERT_TRUE(side.endpoint.receive(side.peer, 1, {}));
        EventLoop loop(side.endpoint);
        const std::jthread killer([&] {
          std::this_thread::sleep_for(a_while);
          side.other->kill();
        });
        EXPECT_EQ(loop.next().status, Status::peer_dead);
      },
      [](Side& side) { side.greet(); });
}

}  // namespace
}  // namespace polyrail::test
