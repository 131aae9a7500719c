// A peer that is stopped, as in a debugger, or that does not receive, is not dead. It pushes back.
#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr auto short_timeout = 250ms;
constexpr auto much_longer = 5 * short_timeout;

// Posts until the endpoint says busy, and returns how many it took.
std::uint64_t post_until_busy(const std::function<Status()>& post) {
  for (std::uint64_t count = 0; count < 2'000'000; ++count) {
    if (const Status status = post(); status != Status::ok) {
      EXPECT_EQ(status, Status::busy);
      return count;
    }
  }
  throw std::runtime_error("nothing pushes back");
}

PATH_SUITE(Stopped, each_rail);

TEST_P(Stopped, APeerOutlastsThePeerTimeoutAndTrafficResumesWhole) {
  static constexpr std::size_t count = 1000;  // enough to close a TCP window
  static constexpr std::size_t size = 8 * kib;
  config.peer_timeout = short_timeout;
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        const Buffer buffer = pattern(large, 1);
        const Request receive = side.endpoint.receive(side.peer, 2, {});
        const Request unwanted_receive = side.endpoint.receive(side.peer, 3, {});
        for (std::size_t i = 0; i < count; ++i) {
          ASSERT_TRUE(
              side.endpoint.send(side.peer, 1, ConstBytes(buffer).first(size), {.silent = true}));
        }
        const Request unwanted_send = side.endpoint.send(side.peer, 1, buffer);
        const Request send = side.endpoint.send(side.peer, 1, ConstBytes(buffer).first(mib));

        EXPECT_TRUE(side.pending(send, much_longer));
        EXPECT_EQ(side.endpoint.peer_info(side.peer).status, Status::ok);
        for (const Request request : {unwanted_receive, unwanted_send}) {
          EXPECT_EQ(side.endpoint.cancel(request), Status::ok);
          EXPECT_EQ(side.outcome(request), Status::cancelled);
        }

        side.other->resume();
        side.send(4, 0);
        EXPECT_EQ(side.outcome(send), Status::ok);
        EXPECT_EQ(side.outcome(receive), Status::ok);
      },
      [](Side& side) {
        side.greet();
        side.receive(4, 0);
        side.receive_all(1, size, count);
        side.receive(1, mib);
        side.send(2, 0);
      });
}

TEST_P(Stopped, APeerIsAwaitedEvenBeforeFirstContact) {
  config.peer_timeout = short_timeout;
  run(
      [](Side& side) {
        side.other->stop();
        const Request request = side.endpoint.send(side.peer, 1, {});
        EXPECT_TRUE(side.pending(request, much_longer));
        side.other->resume();
        EXPECT_EQ(side.outcome(request), Status::ok);
      },
      [](Side& side) {
        EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 1, {})), Status::ok);
      });
}

TEST_P(Stopped, APeerPushesBackWithinBoundsAndHoldsUpNoOther) {
  on_path([&] {
    Child slow_child = spawn(config, [](Side& side) {
      side.greet();
      side.receive_all(1, 8, side.line.get());
      side.receive_all(2, kib, side.line.get());
      side.greet();
    });
    Child other_child = spawn(config, [](Side& side) {
      side.receive(1, large);
      side.greet();
    });
    Side slow(config, slow_child.line());
    Side other = slow.beside(other_child.line());
    Endpoint& endpoint = slow.endpoint;
    slow.greet();
    slow_child.stop();

    const std::size_t resident = resident_bytes();
    const Buffer tiny = pattern(8, 1);
    const Buffer message = pattern(kib, 2);
    const std::uint64_t injected =
        post_until_busy([&] { return endpoint.inject(slow.peer, 1, tiny); });
    const std::uint64_t sent = post_until_busy(
        [&] { return endpoint.send(slow.peer, 2, message, {.silent = true}).status; });
    EXPECT_TRUE(sanitized || resident_bytes() < resident + (48 * mib));

    other.send(1, large);
    other.greet();
    slow_child.resume();
    slow.line.put(injected);
    slow.line.put(sent);
    await("room to send", [&] { return endpoint.inject(slow.peer, 3, {}) == Status::ok; });
    slow.greet();
    slow.line.hang_up();
    other.line.hang_up();
  });
}

PATH_SUITE(Credit, each_rail);

TEST_P(Credit, UnmatchedPayloadBeyondItStaysWithTheSender) {
  static constexpr std::size_t count = 10'000;
  static constexpr std::size_t size = 4 * kib;
  config.eager_credit = 256 * kib;
  run(
      [](Side& side) {
        side.greet();
        const Buffer buffer = pattern(size, 1);
        for (std::size_t i = 0; i < count; ++i)
          ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer));
        ASSERT_TRUE(side.endpoint.send(side.peer, 2, {}, {.silent = true}));
        side.meet();
        std::size_t completed = 0;
        for (; !side.idle(); ++completed) {
        }
        EXPECT_LE(completed * size, 256 * kib);
        side.meet();
        for (; completed < count; ++completed) ASSERT_EQ(side.next().status, Status::ok);
        side.meet();
        side.send(3, size);  // completes unmatched, so the credit is back
        side.meet();
      },
      [](Side& side) {
        const std::size_t resident = resident_bytes();
        side.greet();
        side.receive(2, 0);
        EXPECT_TRUE(sanitized || resident_bytes() < resident + (count * size / 2));
        side.meet();
        side.meet();
        side.receive_all(1, size, count);
        side.meet();
        side.meet();
        side.receive(3, size);
      });
}

TEST_P(Credit, IsNotUsedByAMessageJustAboveTheEagerLimitWhichCanBeCancelled) {
  config.eager_credit = 64 * kib;
  run(
      [](Side& side) {
        side.greet();
        const Buffer buffer = pattern((32 * kib) + 1, 1);
        const Request request = side.endpoint.send(side.peer, 1, buffer);
        for (int i = 0; i < 3; ++i) side.send(2, 16 * kib);  // each completes unmatched
        EXPECT_TRUE(side.pending(request));
        EXPECT_EQ(side.endpoint.cancel(request), Status::ok);
        EXPECT_EQ(side.outcome(request), Status::cancelled);
        side.meet();
      },
      [](Side& side) {
        side.greet();
        side.meet();
        side.receive_all(2, 16 * kib, 3);
      });
}

}  // namespace
}  // namespace polyrail::test
