// A peer that is killed fails its own operations, promptly, and nobody else's.
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr auto promised = 1s;

PATH_SUITE(Killed, remote_paths);

TEST_P(Killed, APeersOperationsFailWithinASecondAndItStaysFailed) {
  run(
      [](Side& side) {
        Endpoint& endpoint = side.endpoint;
        const Buffer buffer(large);
        const std::array requests{endpoint.receive(side.peer, 1, {}),
                                  endpoint.send(side.peer, 2, buffer),
                                  endpoint.send(side.peer, 3, {}, {.level = Level::matched})};
        side.greet();
        side.other->kill();
        const auto death = Clock::now();
        for (const Request request : requests) {
          const Completion completion = side.finish(request);
          EXPECT_EQ(completion.status, Status::peer_dead);
          EXPECT_EQ(completion.peer, side.peer);
        }
        EXPECT_LT(Clock::now() - death, promised);

        EXPECT_EQ(endpoint.send(side.peer, 1, {}).status, Status::peer_dead);
        EXPECT_EQ(endpoint.inject(side.peer, 1, {}), Status::peer_dead);
        EXPECT_EQ(endpoint.receive(side.peer, 1, {}).status, Status::peer_dead);
        EXPECT_EQ(endpoint.peek(side.peer, 1).status, Status::peer_dead);
        EXPECT_EQ(endpoint.peer_info(side.peer).status, Status::peer_dead);
        EXPECT_NE(endpoint.peer_info(side.peer).detail, "");
        EXPECT_EQ(side.links(), 0U);
      },
      [](Side& side) { side.greet(); });
}

TEST_P(Killed, ADirectedReceiveAloneSeesIt) {
  run(
      [](Side& side) {
        const Request request = side.endpoint.receive(side.peer, 1, {});
        await("a link", [&] { return side.links() == 1; });
        side.other->kill();
        EXPECT_EQ(side.endpoint.wait(request, promised).status, Status::peer_dead);
      },
      [](Side&) {});
}

TEST_P(Killed, BeforeFirstContactAPeerFailsWithinASecond) {
  run(
      [](Side& side) {
        side.other->kill();
        for (int attempt = 0; attempt < 2; ++attempt) {
          const Request request = side.endpoint.send(side.peer, 1, {});
          EXPECT_EQ(side.endpoint.wait(request, promised).status, Status::peer_dead);
          EXPECT_EQ(side.endpoint.add_peer(side.peer_address), side.peer);
        }
      },
      [](Side&) {});
}

// The receiver is stopped, so the messages are still in the ring or the socket at the death.
TEST_P(Killed, WhatAPeerHadSentIsStillReceived) {
  constexpr int count = 100;
  on_path([&] {
    Child sender = spawn(config, [](Side& side) {
      side.greet();
      side.meet();
      for (int i = 0; i < count; ++i) side.send(1, small);
      EXPECT_TRUE(side.idle());  // lets a held batch go
      side.meet();
    });
    Child receiver = spawn(config, [](Side& side) {
      side.greet();
      side.meet();
      EXPECT_EQ(side.failure(), Status::peer_dead);
      for (int i = 0; i < count; ++i) side.receive(1, small);
    });
    const auto relay = [&] {
      const Buffer from_sender = sender.line().get_bytes();
      sender.line().put_bytes(receiver.line().get_bytes());
      receiver.line().put_bytes(from_sender);
    };
    relay();  // the addresses
    relay();  // the end of the greeting
    receiver.stop();
    sender.line().meet();
    sender.line().meet();
    sender.kill();
    receiver.resume();
    receiver.line().meet();
    receiver.line().hang_up();
  });
}

TEST_P(Killed, OtherPeersAndAnySourceReceivesGoOn) {
  on_path([&] {
    Child victim_child = spawn(config, [](Side& side) { side.greet(); });
    Child survivor_child = spawn(config, [](Side& side) {
      side.greet();
      side.meet();
      side.send(1, large);
      side.send(2, 0);
    });
    Side victim(config, victim_child.line());
    Side survivor = victim.beside(survivor_child.line());
    victim.greet();
    survivor.greet();
    Buffer buffer(large);
    const Request from_any = victim.endpoint.receive(any_peer, 1, buffer);
    const Request from_survivor = victim.endpoint.receive(survivor.peer, 2, {});

    victim_child.kill();
    EXPECT_EQ(victim.failure(), Status::peer_dead);
    survivor.meet();
    EXPECT_EQ(survivor.outcome(from_any), Status::ok);
    EXPECT_TRUE(holds(buffer, 1));
    EXPECT_EQ(survivor.outcome(from_survivor), Status::ok);
    survivor.line.hang_up();
  });
}

// Keeps large messages flowing one way while the peer is killed. Each is whole or fails.
void stream_until_dead(Side& side, bool sends) {
  Buffer buffer = pattern(8 * mib, 1);
  const Deadline deadline("the stream to end");
  std::jthread killer;
  Status status = Status::ok;
  for (int round = 0; status == Status::ok; ++round) {
    if (round == 2) {
      killer = std::jthread([&] {
        std::this_thread::sleep_for(1ms);
        side.other->kill();
      });
    }
    if (!sends) fill(buffer, 2);
    status = side.outcome(sends ? side.endpoint.send(side.peer, 1, buffer)
                                : side.endpoint.receive(side.peer, 1, buffer));
    ASSERT_TRUE(status != Status::ok || holds(buffer, 1));
    deadline.check();
  }
  EXPECT_EQ(status, Status::peer_dead);
}

TEST_P(Killed, ASenderInMidStreamNeverLeavesAHalfMessageAsWhole) {
  run([](Side& side) { stream_until_dead(side, false); },
      [](Side& side) {
        const Buffer buffer = pattern(8 * mib, 1);
        while (side.outcome(side.endpoint.send(side.peer, 1, buffer)) == Status::ok) {
        }
      });
}

TEST_P(Killed, AReceiverInMidStreamFailsTheSend) {
  run([](Side& side) { stream_until_dead(side, true); },
      [](Side& side) {
        Buffer buffer(8 * mib);
        while (side.outcome(side.endpoint.receive(side.peer, 1, buffer)) == Status::ok) {
        }
      });
}

TEST_P(Killed, AStoppedSenderFailsTheReceiveThatItHadMatched) {
  run(
      [](Side& side) {
        side.arrival(1);
        side.other->stop();
        Buffer buffer(2 * large);
        const Request request = side.endpoint.receive(any_peer, 1, buffer);
        EXPECT_TRUE(side.pending(request));
        side.other->kill();
        EXPECT_EQ(side.endpoint.wait(request, promised).status, Status::peer_dead);
      },
      [](Side& side) {
        const Buffer buffer(large);
        const std::array<ConstBytes, 2> parts{buffer, buffer};  // which rule out a direct copy
        side.finish(side.endpoint.send_parts(side.peer, 1, parts));
      });
}

}  // namespace
}  // namespace polyrail::test
