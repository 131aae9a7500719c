// What the options of a send or a receive do, and what a completion says.
#include "support/path.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Options, every_path);

TEST_P(Options, CompletionsNameTheirOperationPeerAndContext) {
  run(
      [](Side& side) {
        for (const std::size_t size : {small, large}) {
          Buffer buffer(size);
          const Completion sent =
              side.finish(side.endpoint.send(side.peer, 1, buffer, {.context = &buffer}));
          EXPECT_EQ(sent.operation, Operation::send);
          EXPECT_EQ(sent.peer, side.peer);
          EXPECT_EQ(sent.context, &buffer);
        }
      },
      [](Side& side) {
        for (const std::size_t size : {small, large}) {
          Buffer buffer(size);
          const Completion received =
              side.finish(side.endpoint.receive(any_peer, 1, buffer, {.context = &buffer}));
          EXPECT_EQ(received.operation, Operation::receive);
          EXPECT_EQ(received.peer, side.peer);
          EXPECT_EQ(received.context, &buffer);
        }
      });
}

TEST_P(Options, DataArrivesOnlyWhereItWasSent) {
  static constexpr std::uint64_t data = 0xfedc'ba98'7654'3210;
  run(
      [](Side& side) {
        for (const std::size_t size : {std::size_t{0}, small, large}) {
          side.send(1, size, {.data = data, .has_data = true});
          side.send(1, size, {.data = data});
        }
      },
      [](Side& side) {
        Buffer buffer(large);
        for (int i = 0; i < 6; ++i) {
          const Completion received = side.finish(side.endpoint.receive(side.peer, 1, buffer));
          EXPECT_EQ(received.has_data, i % 2 == 0);
          EXPECT_EQ(received.data, i % 2 == 0 ? data : 0);
          EXPECT_TRUE(holds(Bytes(buffer).first(received.bytes), 1));
        }
      });
}

TEST_P(Options, ASendBufferMayBeReusedOnceItHasCompleted) {
  static constexpr std::array sizes{small, 8 * kib, 100 * kib, large};
  run(
      [](Side& side) {
        Buffer buffer(large);
        for (const std::size_t size : sizes) {
          fill(buffer, size);
          EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, size, Bytes(buffer).first(size))),
                    Status::ok);
          fill(buffer, 0);
        }
      },
      [](Side& side) {
        for (const std::size_t size : sizes) side.receive(size, size);
      });
}

TEST_P(Options, ASendThatIsSilentAtOnceHasACompletionOnlyIfItHasAnId) {
  static constexpr int count = 20;
  run(
      [](Side& side) {
        side.send(1, small, {.level = Level::matched});
        const Buffer buffer = pattern(large, 1);
        int ended_at_once = 0;
        for (int i = 0; i < count; ++i) {
          const Request send = side.endpoint.send(side.peer, 1, ConstBytes(buffer).first(small),
                                                  {.silent_at_once = true});
          EXPECT_EQ(send.id == 0 ? send.status : side.outcome(send), Status::ok);
          ended_at_once += send.id == 0 ? 1 : 0;
        }
        EXPECT_GT(ended_at_once, 0);
        const Request waiting = side.endpoint.send(side.peer, 1, buffer, {.silent_at_once = true});
        side.meet();
        EXPECT_EQ(side.outcome(waiting), Status::ok);
        side.meet();
        EXPECT_TRUE(side.idle());
      },
      [](Side& side) {
        for (int i = 0; i <= count; ++i) side.receive(1, small);
        side.meet();
        side.receive(1, large);
        side.meet();
      });
}

TEST_P(Options, InjectFreesTheBufferAtOnceEvenBeforeTheLinkIsUp) {
  static constexpr std::size_t count = 3 * (max_inject_bytes + 1);
  run(
      [](Side& side) {
        Buffer buffer(max_inject_bytes);
        for (std::size_t i = 0; i < count; ++i) {
          const Bytes message = Bytes(buffer).first(i % (max_inject_bytes + 1));
          fill(message, i);
          Status status = Status::ok;
          await("room to inject", [&] {
            status = side.endpoint.inject(side.peer, 1, message, {.data = i, .has_data = true});
            return status != Status::busy;
          });
          ASSERT_EQ(status, Status::ok);
        }
        side.meet();
        EXPECT_TRUE(side.idle());
      },
      [](Side& side) {
        Buffer buffer(max_inject_bytes);
        for (std::size_t i = 0; i < count; ++i) {
          const Completion received = side.finish(side.endpoint.receive(side.peer, 1, buffer));
          ASSERT_EQ(received.data, i);
          ASSERT_EQ(received.bytes, i % (max_inject_bytes + 1));
          ASSERT_TRUE(holds(Bytes(buffer).first(received.bytes), i));
        }
        side.meet();
      });
}

TEST_P(Options, LevelMatchedWaitsForTheReceiveAndLevelDeliveredDoesNot) {
  run(
      [](Side& side) {
        const Buffer buffer = pattern(small, 1);
        const Request matched = side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
        side.send(2, small, {.level = Level::delivered});
        EXPECT_TRUE(side.pending(matched));
        side.meet();
        EXPECT_EQ(side.outcome(matched), Status::ok);
      },
      [](Side& side) {
        side.meet();
        EXPECT_EQ(side.endpoint.peek(side.peer, 2).status, Status::ok);
        side.receive(1, small);
      });
}

TEST_P(Options, SilentOperationsReportOnlyFailure) {
  run(
      [](Side& side) {
        const Buffer buffer = pattern(large, 1);
        for (const std::size_t size : {small, large, small}) {
          ASSERT_TRUE(
              side.endpoint.send(side.peer, 1, ConstBytes(buffer).first(size), {.silent = true}));
        }
        side.meet();
        EXPECT_TRUE(side.idle());

        const Request unwanted = side.endpoint.send(side.peer, 3, buffer, {.silent = true});
        EXPECT_EQ(side.endpoint.cancel(unwanted), Status::ok);
        EXPECT_EQ(side.next().status, Status::cancelled);
      },
      [](Side& side) {
        Buffer first(small);
        Buffer second(large);
        ASSERT_TRUE(side.endpoint.receive(side.peer, 1, first, {.silent = true}));
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, second)), Status::ok);
        EXPECT_TRUE(holds(first, 1));
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, {}, {.silent = true})),
                  Status::truncated);
        EXPECT_TRUE(side.idle());
        side.meet();
      });
}

PATH_SUITE(ShortMessages, remote_paths);

// The lengths lie round those at which a message needs a second line, and memory of its own.
TEST_P(ShortMessages, AreReportedAlikeWhetherTheyOrTheirReceivesCameFirst) {
  struct Case {
    Tag tag;
    bool has_data;
    std::size_t size;
    std::size_t room;
    bool silent;
    bool stored;
  };
  std::vector<Case> cases;
  for (const std::size_t size : {0, 1, 8, 40, 41, 48, 49, 64, 65}) {
    for (unsigned bits = 0; bits < 32; ++bits) {
      const auto bit = [&](unsigned which) { return (bits >> which & 1U) != 0; };
      cases.push_back(
          {bit(0) ? Tag(7) : untagged, bit(1), size, bit(2) ? size / 2 : 80, bit(3), bit(4)});
    }
  }
  constexpr std::uint64_t mark = 9;
  run(
      [&](Side& side) {
        side.greet();
        for (Case& each : cases) {
          SCOPED_TRACE(&each - cases.data());
          Buffer buffer(each.room);
          const auto post = [&] {
            return side.endpoint.receive(side.peer, each.tag, buffer,
                                         {.context = &each, .silent = each.silent});
          };
          Request request = each.stored ? Request{} : post();
          side.meet();
          side.receive(mark, 0);
          if (each.stored) request = post();
          ASSERT_TRUE(request);
          const std::size_t bytes = std::min(each.size, each.room);
          EXPECT_TRUE(std::ranges::equal(Bytes(buffer).first(bytes),
                                         ConstBytes(pattern(each.size, 1)).first(bytes)));
          Completion got;
          const bool reported = !side.endpoint.poll({&got, 1}).empty();
          ASSERT_EQ(reported, !each.silent || bytes < each.size);
          if (!reported) continue;
          EXPECT_EQ(got.status, bytes < each.size ? Status::truncated : Status::ok);
          EXPECT_EQ(std::tie(got.operation, got.peer, got.context, got.buffer),
                    std::tuple(Operation::receive, side.peer, &each, buffer.data()));
          EXPECT_EQ(
              std::tie(got.tagged, got.tag, got.has_data, got.data, got.bytes, got.message_bytes),
              std::tuple(each.tag.tagged(), each.tag.value(), each.has_data,
                         each.has_data ? 5U : 0U, bytes, each.size));
        }
      },
      [&](Side& side) {
        side.greet();
        for (const Case& each : cases) {
          side.meet();
          const Buffer buffer = pattern(each.size, 1);
          ASSERT_EQ(side.outcome(side.endpoint.send(side.peer, each.tag, buffer,
                                                    {.data = 5, .has_data = each.has_data})),
                    Status::ok);
          side.send(mark, 0);
        }
      });
}

PATH_SUITE(Levels, remote_paths);

TEST_P(Levels, DeliveredWaitsForThePeersEndpointAndReusableDoesNot) {
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        side.send(1, small);
        const Buffer buffer = pattern(small, 2);
        const Request delivered =
            side.endpoint.send(side.peer, 2, buffer, {.level = Level::delivered});
        EXPECT_TRUE(side.pending(delivered));
        side.other->resume();
        EXPECT_EQ(side.outcome(delivered), Status::ok);
        side.meet();
      },
      [](Side& side) {
        side.greet();
        side.meet();
        side.receive(1, small);
        side.receive(2, small);
      });
}

}  // namespace
}  // namespace polyrail::test
