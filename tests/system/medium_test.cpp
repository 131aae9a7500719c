// Messages above the eager limit, whose payloads follow unasked once some have been exchanged, and
// take turns with longer ones.
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr std::size_t medium = 40'001;

void bounce(Side& side, std::size_t size, int times) {
  for (int i = 0; i < times; ++i) {
    if (side.other != nullptr) side.send(1, size);
    side.receive(1, size);
    if (side.other == nullptr) side.send(1, size);
  }
}

class Medium : public PathTest {
 protected:
  Medium() {
    if (GetParam() == Path::shm_attach) config.shm_copy = ShmCopy::automatic;
  }
};
INSTANTIATE_TEST_SUITE_P(, Medium, testing::Values(Path::shm_attach, Path::shm_bounce, Path::tcp4),
                         testing::PrintToStringParamName());

TEST_P(Medium, EachByteOfAPingPongIsCountedOnce) {
  const Script script = [&](Side& side) {
    std::uint64_t total = 0;
    for (const std::size_t size : {20'001, 40'001, 131'072, 131'073, 1'100'000}) {
      bounce(side, size, 30);
      total += 30 * size;
    }
    const RailTraffic traffic = side.traffic(rail());
    EXPECT_EQ(traffic.bytes_sent, total);
    EXPECT_EQ(traffic.bytes_received, total);
  };
  run(script, script);
}

TEST_P(Medium, ASendEndsAlthoughItsReceiverStopsReplyingAndMakesNoCall) {
  run(
      [](Side& side) {
        bounce(side, medium, 50);
        side.send(1, medium);
        side.meet();
      },
      [](Side& side) {
        bounce(side, medium, 50);
        side.receive(1, medium);
        side.meet();
      });
}

PATH_SUITE(LoneMedium, tcp_paths);

TEST_P(LoneMedium, EndsAtOnceWhereSendsMayEndUnmatchedButAStreamWaits) {
  config.fetch_unmatched = 64 * kib;
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        const Buffer buffer = pattern(medium, 1);
        std::vector<Request> waiting;
        for (int count = 0; count < 8; ++count) {
          const Request send = side.endpoint.send(side.peer, 1, buffer, {.silent_at_once = true});
          ASSERT_TRUE(send);
          if (send.id != 0) waiting.push_back(send);
        }
        EXPECT_EQ(waiting.size(), 6U);
        side.other->resume();
        for (const Request send : waiting) EXPECT_EQ(side.outcome(send), Status::ok);
      },
      [](Side& side) {
        side.greet();
        for (int count = 0; count < 8; ++count) side.receive(1, medium);
      });
}

// Over TCP, a peer that has been silent for a moment is pushed nothing.
TEST_P(Medium, OneToAStoppedPeerIsCancelledAndNeverArrives) {
  const std::size_t size = GetParam() == Path::tcp4 ? medium : 20'001;
  run(
      [&](Side& side) {
        bounce(side, size, 50);
        side.other->stop();
        if (GetParam() == Path::tcp4) {
          EXPECT_TRUE(side.idle());
        }
        const Buffer buffer = pattern(size, 9);
        const Request send = side.endpoint.send(side.peer, 2, buffer);
        EXPECT_EQ(side.endpoint.cancel(send), Status::ok);
        EXPECT_EQ(side.outcome(send), Status::cancelled);
        side.other->resume();
        side.send(3, 0);
      },
      [&](Side& side) {
        Buffer buffer(size);
        const Request receive = side.endpoint.receive(side.peer, 2, buffer);
        bounce(side, size, 50);
        side.receive(3, 0);
        EXPECT_EQ(side.outcome(receive), Status::withdrawn);
      });
}

TEST_P(Medium, OneThatHasArrivedUnmatchedIsStillCancelled) {
  run(
      [](Side& side) {
        bounce(side, medium, 20);
        const Buffer buffer = pattern(medium, 9);
        const Request send = side.endpoint.send(side.peer, 2, buffer);
        side.send(3, 0);
        side.receive(3, 0);
        EXPECT_EQ(side.endpoint.cancel(send), Status::ok);
        EXPECT_EQ(side.outcome(send), Status::cancelled);
        side.send(2, 5);
      },
      [](Side& side) {
        bounce(side, medium, 20);
        side.receive(3, 0);
        const Message message = side.endpoint.peek(side.peer, 2, {.claim = true});
        ASSERT_EQ(message.bytes, medium);
        side.send(3, 0);
        side.receive(2, 5);
        Buffer buffer(medium);
        EXPECT_EQ(side.outcome(side.endpoint.receive(message.claim, buffer)), Status::withdrawn);
      });
}

TEST_P(Medium, OnesThatArriveBeforeTheirReceivesAreWholeAndCountedOnce) {
  constexpr int times = 100;
  const Script script = [&](Side& side) {
    for (int i = 0; i < times; ++i) {
      if (side.other != nullptr) side.send(1, medium);
      EXPECT_TRUE(side.arrival(1));
      for (int look = 0; look < i; ++look) std::ignore = side.endpoint.peek(side.peer, 2);
      side.receive(1, medium);
      if (side.other == nullptr) side.send(1, medium);
    }
    EXPECT_EQ(side.traffic(rail()).bytes_sent, times * medium);
  };
  run(script, script);
}

TEST_P(Medium, OneThatIsCancelledJustBeforeClosingIsNoLoss) {
  run(
      [](Side& side) {
        bounce(side, medium, 50);
        const Buffer buffer = pattern(medium, 9);
        EXPECT_EQ(side.endpoint.cancel(side.endpoint.send(side.peer, 2, buffer)), Status::ok);
        EXPECT_EQ(side.endpoint.close(patience).status, Status::ok);
        side.meet();
      },
      [](Side& side) {
        bounce(side, medium, 50);
        side.meet();
      });
}

// The sender is stopped while the receiver matches all three.
TEST_P(Medium, AShortOrAnUrgentOnePassesALongOne) {
  static constexpr std::array sizes{huge, huge, medium};
  run(
      [](Side& side) {
        std::array buffers{Buffer(huge), Buffer(huge), Buffer(medium)};
        side.greet();
        EXPECT_TRUE(side.arrival(2));
        side.other->stop();
        for (std::size_t tag = 0; tag < sizes.size(); ++tag)
          EXPECT_TRUE(side.endpoint.receive(side.peer, tag, buffers[tag]));
        side.other->resume();
        for (int i = 0; i < 2; ++i) EXPECT_NE(side.next().tag, 0U);
        EXPECT_EQ(side.next().tag, 0U);
      },
      [](Side& side) {
        const Buffer buffer(huge);
        side.greet();
        std::array<Request, sizes.size()> sends;
        for (std::size_t tag = 0; tag < sizes.size(); ++tag) {
          sends[tag] = side.endpoint.send(side.peer, tag, ConstBytes(buffer).first(sizes[tag]),
                                          {.priority = tag == 1 ? Priority::high : Priority::low});
        }
        for (const Request send : sends) EXPECT_EQ(side.outcome(send), Status::ok);
      });
}

}  // namespace
}  // namespace polyrail::test
