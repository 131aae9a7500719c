// What closing an endpoint delivers, reports, and tells its peers.
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr int burst = 2000;

void send_burst(Side& side, const Buffer& buffer) {
  for (int i = 0; i < burst; ++i) {
    ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer, {.silent = true, .more = true}));
  }
}

// The sender is gone before the first receive is posted.
void receive_burst_after_exit(Side& side) {
  side.other->join();
  side.receive_all(1, small, burst);
  EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, {})), Status::peer_closed);
}

PATH_SUITE(Closing, remote_paths);

TEST_P(Closing, SendThenCloseThenExitDelivers) {
  run(receive_burst_after_exit, [](Side& side) {
    const Buffer buffer = pattern(small, 1);
    send_burst(side, buffer);
    const CloseReport report = side.endpoint.close(patience);
    EXPECT_EQ(report.status, Status::ok);
    EXPECT_EQ(report.undelivered, 0U);
    exit_now();
  });
}

TEST_P(Closing, TheDestructorDeliversToo) {
  run(receive_burst_after_exit, [](Side& side) {
    const Buffer buffer = pattern(small, 1);
    send_burst(side, buffer);
    {
      const Endpoint doomed = std::move(side.endpoint);
    }
    exit_now();
  });
}

// A socket that is closed with unread input is reset, and loses its unsent output.
TEST_P(Closing, DeliversWhileThePeerKeepsSending) {
  run(
      [](Side& side) {
        side.greet();
        const Buffer buffer(small);
        await("the peer to close", [&] {
          Status status = Status::ok;
          for (int i = 0; i < 100; ++i) status = side.endpoint.inject(side.peer, 2, buffer);
          return status != Status::ok && status != Status::busy;
        });
        receive_burst_after_exit(side);
      },
      [](Side& side) {
        side.greet();
        const Buffer buffer = pattern(small, 1);
        send_burst(side, buffer);
        EXPECT_EQ(side.endpoint.close(patience).status, Status::ok);
        exit_now();
      });
}

TEST_P(Closing, WaitsForALargeMessageToBeReceived) {
  run(
      [](Side& side) {
        const Buffer buffer = pattern(large, 1);
        const Request request = side.endpoint.send(side.peer, 1, buffer);
        EXPECT_EQ(side.endpoint.close(patience).status, Status::ok);
        EXPECT_EQ(side.outcome(request), Status::ok);
      },
      [](Side& side) {
        side.arrival(1);
        EXPECT_TRUE(side.idle());
        side.receive(1, large);
      });
}

TEST_P(Closing, ReportsThePayloadsThatItCouldNotHandOver) {
  run(
      [](Side& side) {
        side.send(1, small, {.level = Level::delivered});
        const Buffer buffer(large);
        const Request first = side.endpoint.send(side.peer, 2, buffer);
        const Request second = side.endpoint.send(side.peer, 2, buffer);
        side.send(3, 0, {.level = Level::delivered});
        side.meet();
        side.other->stop();
        const CloseReport report = side.endpoint.close(200ms);
        side.other->resume();
        EXPECT_EQ(report.status, Status::timed_out);
        EXPECT_EQ(report.undelivered, 2U);
        EXPECT_EQ(report.unfenced, 0U);
        EXPECT_EQ(side.outcome(first), Status::cancelled);
        EXPECT_EQ(side.outcome(second), Status::cancelled);
      },
      [](Side& side) {
        side.meet();
        EXPECT_EQ(side.failure(), Status::peer_closed);
        side.receive(1, small);
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 2, {})), Status::peer_closed);
      });
}

TEST_P(Closing, ReportsWhatAStoppedPeerNeverTook) {
  run(
      [](Side& side) {
        side.other->stop();
        EXPECT_EQ(side.endpoint.inject(side.peer, 1, {}), Status::ok);
        const CloseReport report = side.endpoint.close(100ms);
        EXPECT_EQ(report.status, Status::timed_out);
        EXPECT_EQ(report.undelivered, 1U);
        side.other->resume();
      },
      [](Side&) {});
}

TEST_P(Closing, ReportsAMessageThatWasLostBeforeTheCall) {
  run(
      [](Side& side) {
        side.other->kill();
        EXPECT_EQ(side.endpoint.inject(side.peer, 1, {}), Status::ok);
        EXPECT_EQ(side.failure(), Status::peer_dead);
        const CloseReport report = side.endpoint.close(patience);
        EXPECT_EQ(report.status, Status::peer_dead);
        EXPECT_EQ(report.undelivered, 1U);
      },
      [](Side&) {});
}

TEST_P(Closing, ReportsAPeerThatDiesMeanwhile) {
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        const Buffer buffer(large);
        ASSERT_TRUE(side.endpoint.send(side.peer, 1, buffer));
        const std::jthread killer([&] {
          std::this_thread::sleep_for(10 * a_while);
          side.other->kill();
        });
        const CloseReport report = side.endpoint.close(patience);
        EXPECT_EQ(report.status, Status::peer_dead);
        EXPECT_GE(report.undelivered, 1U);
      },
      [](Side& side) { side.greet(); });
}

TEST_P(Closing, EndsThePeersUnmatchedSendsAndReceives) {
  run(
      [](Side& side) {
        const Buffer buffer(large);
        const Request receive = side.endpoint.receive(side.peer, 2, {});
        const Request send = side.endpoint.send(side.peer, 1, buffer);
        EXPECT_EQ(side.outcome(send), Status::peer_closed);
        EXPECT_EQ(side.outcome(receive), Status::peer_closed);
        EXPECT_EQ(side.endpoint.send(side.peer, 1, {}).status, Status::peer_closed);
      },
      [](Side& side) {
        side.arrival(1);
        EXPECT_EQ(side.endpoint.close(patience).status, Status::ok);
      });
}

TEST_P(Closing, OnBothSidesWithUnmatchedSendsDoesNotWaitOutTheTimeout) {
  // The later side may store the earlier one's payload, which would end a send at a lower level.
  const auto play = [](Side& side, bool is_earlier) {
    const Buffer buffer(large);
    const Request request = side.endpoint.send(
        side.peer, 1, buffer, {.level = is_earlier ? Level::matched : Level::reusable});
    side.greet();
    side.meet();
    if (is_earlier) side.endpoint.drain(std::chrono::seconds(0));
    side.meet();
    const Deadline deadline("close");
    side.endpoint.close(patience);
    deadline.check();
    EXPECT_EQ(side.outcome(request), Status::peer_closed);
  };
  run([&](Side& side) { play(side, true); }, [&](Side& side) { play(side, false); });
}

TEST_P(Closing, CancelsReceivesAndRefusesFurtherCalls) {
  run(
      [](Side& side) {
        side.greet();
        Endpoint& endpoint = side.endpoint;
        ASSERT_TRUE(endpoint.receive(side.peer, 1, {}));
        ASSERT_TRUE(endpoint.receive(any_peer, 1, {}));
        EXPECT_EQ(endpoint.close(patience).status, Status::ok);
        EXPECT_EQ(side.next().status, Status::cancelled);
        EXPECT_EQ(side.next().status, Status::cancelled);

        std::array<Completion, 1> room;
        EXPECT_EQ(endpoint.wait(room, patience).status, Status::closed);
        EXPECT_EQ(endpoint.send(side.peer, 1, {}).status, Status::closed);
        EXPECT_EQ(endpoint.inject(side.peer, 1, {}), Status::closed);
        EXPECT_EQ(endpoint.receive(any_peer, 1, {}).status, Status::closed);
        EXPECT_EQ(thrown_by([&] { endpoint.add_peer(side.peer_address); }), Status::closed);
        EXPECT_EQ(endpoint.close(patience).undelivered, 0U);
        EXPECT_EQ(side.links(), 0U);
      },
      [](Side& side) { side.greet(); });
}

}  // namespace
}  // namespace polyrail::test
