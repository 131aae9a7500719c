// What a backlog of small messages costs its receiver, and that it arrives whatever the sender
// does.
#include <algorithm>
#include <atomic>
#include <csignal>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

void inject_numbers(Side& side, std::uint64_t count, std::size_t size = sizeof(std::uint64_t)) {
  Buffer payload(size);
  for (std::uint64_t number = 0; number < count; ++number) {
    std::memcpy(payload.data(), &number, sizeof number);
    Status status = side.endpoint.inject(side.peer, number % 3, payload);
    if (status == Status::busy) {
      await("room to send", [&] {
        side.endpoint.poll({});
        return (status = side.endpoint.inject(side.peer, number % 3, payload)) != Status::busy;
      });
    }
    ASSERT_EQ(status, Status::ok);
  }
}

// One at a time, and by each way of matching in turn.
void receive_numbers(Side& side, std::uint64_t count) {
  std::array<std::uint64_t, max_inject_bytes / sizeof(std::uint64_t)> words{};
  for (std::uint64_t number = 0; number < count; ++number) {
    const Peer from = number % 2 == 0 ? side.peer : any_peer;
    const ReceiveOptions options{.ignore = number % 5 == 0 ? 3U : 0U};
    const Bytes buffer = std::as_writable_bytes(std::span(words));
    ASSERT_EQ(side.outcome(side.endpoint.receive(from, number % 3, buffer, options)), Status::ok);
    ASSERT_EQ(words[0], number);
  }
}

PATH_SUITE(Backlog, each_rail);

TEST_P(Backlog, CostsLittleForEachMessageAndIsGivenBack) {
  static constexpr std::size_t count = sanitized ? 10'000 : 300'000;
  config.eager_credit = 256 * kib;
  run(
      [](Side& side) {
        side.greet();
        const std::size_t before = resident_bytes();
        side.meet();
        side.receive(7, 0);
        const std::size_t held = resident_bytes();
        EXPECT_TRUE(sanitized || held < before + (count * 64) + (6 * mib)) << held - before;
        receive_numbers(side, count);
        await("the memory to be given back",
              [&] { return sanitized || resident_bytes() < held - (count * 32); });
      },
      [](Side& side) {
        side.greet();
        side.meet();
        inject_numbers(side, count);
        side.send(7, 0);
      });
}

// With the sender stopped, no message can be fetched for its receive.
TEST_P(Backlog, OfEnvelopesGetsItsPayloadsUnaskedAsCreditComesBack) {
  config.eager_credit = 64 * kib;
  static constexpr std::size_t within_credit = 64 * kib / 320;
  run(
      [](Side& side) {
        side.greet();
        side.receive(7, 0);
        receive_numbers(side, within_credit);
        side.meet();
        side.other->stop();
        for (std::uint64_t number = within_credit; number < within_credit + 100; ++number) {
          std::uint64_t word = 0;
          const Bytes buffer = std::as_writable_bytes(std::span(&word, 1));
          ASSERT_EQ(side.outcome(side.endpoint.receive(side.peer, number % 3, buffer)), Status::ok);
          ASSERT_EQ(word, number);
        }
        side.other->resume();
      },
      [](Side& side) {
        side.greet();
        inject_numbers(side, within_credit + 100);
        side.send(7, 0);
        await("the payloads to be taken", [&] {
          return side.traffic(rail()).bytes_sent >= (within_credit + 100) * sizeof(std::uint64_t);
        });
        side.meet();
      });
}

TEST_P(Backlog, KeepsItsCreditAcrossReconnections) {
  config.eager_credit = 64 * kib;
  run(
      [](Side& side) {
        for (int i = 0; i < 4; ++i) side.send(1, 15 * kib, {.level = Level::delivered});
        EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        await("the link to close", [&] { return side.links() == 0; });
        side.peer = side.endpoint.add_peer(side.peer_address);
        const Buffer buffer = pattern(15 * kib, 1);
        const Request send = side.endpoint.send(side.peer, 1, buffer, {.level = Level::delivered});
        side.send(2, 0, {.level = Level::matched});
        EXPECT_TRUE(side.pending(send));
        side.meet();
        EXPECT_EQ(side.outcome(send), Status::ok);
        side.meet();
      },
      [](Side& side) {
        EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 2, {})), Status::ok);
        side.meet();
        side.receive(1, 15 * kib);
        side.meet();
        side.receive_all(1, 15 * kib, 4);
      });
}

PATH_SUITE(Parting, each_rail);

TEST_P(Parting, DeliversEverythingWithNoReceivePosted) {
  static constexpr std::size_t count = 6000;
  config.eager_credit = 64 * kib;
  run(
      [](Side& side) {
        side.other->join();
        side.receive(8, large);
        receive_numbers(side, count);
        side.receive(7, large);
      },
      [](Side& side) {
        const Buffer first = pattern(large, 7);
        const Buffer last = pattern(large, 8);
        ASSERT_TRUE(side.endpoint.send(side.peer, 7, first));
        inject_numbers(side, count, small);
        ASSERT_TRUE(side.endpoint.send(side.peer, 8, last, {.level = Level::delivered}));
        {
          const Endpoint doomed = std::move(side.endpoint);
        }
        exit_now();
      });
}

TEST_P(Parting, WaitsOnlyThePeerTimeoutForAMatchAndLosesNothingByThat) {
  config.peer_timeout = 200ms;
  run(
      [](Side& side) {
        const Buffer buffer = pattern(large, 1);
        const Request send = side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
        EXPECT_EQ(side.endpoint.close(forever).status, Status::ok);
        EXPECT_EQ(side.outcome(send), Status::cancelled);
        side.meet();
      },
      [](Side& side) {
        side.meet();
        side.receive(1, large);
      });
}

TEST_P(Parting, OutwaitsAStoppedPeerAndSaysSoOnce) {
  config.peer_timeout = 200ms;
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        const CapturedLog log;
        const Buffer buffer = pattern(large, 1);
        ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer));
        await("the log to tell of the wait", [&] {
          EXPECT_EQ(side.endpoint.drain(50ms), Status::timed_out);
          return log.lines_with("closing waits") != 0;
        });
        EXPECT_EQ(side.endpoint.drain(50ms), Status::timed_out);
        side.other->resume();
        EXPECT_EQ(side.endpoint.close(forever).status, Status::ok);
        EXPECT_EQ(log.lines_with("closing waits"), 1U);
        side.meet();
      },
      [](Side& side) {
        side.greet();
        side.meet();
        side.receive(1, large);
      });
}

TEST_P(Parting, EndsAtCtrlCAndLogsTheLoss) {
  static std::atomic<bool> handled;
  run(
      [](Side& side) {
        side.greet();
        side.send(2, 0, {.level = Level::delivered});
        side.other->stop();
        const CapturedLog log;
        const Buffer buffer(large);
        for (int i = 0; i < 2; ++i) ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer));
        std::ignore = std::signal(SIGINT, [](int) { handled = true; });
        {
          const std::jthread user([](const std::stop_token& over) {
            for (; !over.stop_requested(); std::this_thread::sleep_for(a_while))
              kill(getpid(), SIGINT);
          });
          EXPECT_EQ(side.endpoint.close(forever).undelivered, 2U);
        }
        EXPECT_TRUE(handled);
        EXPECT_EQ(log.lines_with("2 messages are not known to have arrived"), 1U);
        side.other->resume();
      },
      &Side::greet);
}

TEST_P(Parting, CountsWhatADeadPeerNeverRead) {
  run(
      [](Side& side) {
        side.greet();
        side.send(1, small, {.level = Level::delivered});
        side.other->stop();
        for (int i = 0; i < 3; ++i) ASSERT_EQ(side.endpoint.inject(side.peer, 1, {}), Status::ok);
        side.other->kill();
        EXPECT_EQ(side.failure(), Status::peer_dead);
        EXPECT_EQ(side.endpoint.close(forever).undelivered, 3U);
      },
      &Side::greet);
}

}  // namespace
}  // namespace polyrail::test
