// Adding and removing peers, and the links that open between them.
#include <random>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Peers, remote_paths);

TEST_P(Peers, AddingOneOpensNoLinkButADirectedReceiveDoes) {
  run(
      [](Side& side) {
        const std::vector<int> before = open_descriptors();
        EXPECT_EQ(side.endpoint.add_peer(side.peer_address), side.peer);
        EXPECT_TRUE(side.idle());
        EXPECT_EQ(side.links(), 0U);
        EXPECT_EQ(open_descriptors(), before);
        ASSERT_TRUE(side.endpoint.receive(side.peer, 1, {}));
        await("a link", [&] { return side.links() == 1; });
      },
      [](Side&) {});
}

TEST_P(Peers, OneIsForgottenOnlyOnceItHasGoneAndItsMessagesAreReceived) {
  run(
      [](Side& side) {
        side.arrival(1);
        EXPECT_EQ(side.endpoint.forget_peer(side.peer), Status::too_late);
        side.meet();
        EXPECT_EQ(side.failure(), Status::peer_closed);
        EXPECT_EQ(side.endpoint.forget_peer(side.peer), Status::busy);
        side.receive(1, small);
        EXPECT_EQ(side.endpoint.forget_peer(side.peer), Status::ok);
        EXPECT_EQ(side.endpoint.forget_peer(side.peer), Status::unknown_peer);
      },
      [](Side& side) {
        side.send(1, small);
        side.meet();
        side.endpoint.close(patience);
      });
}

TEST_P(Peers, OneThatWasNeverAddedCanBeHeardAndAnswered) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) {
      side.send(1, 0);
      side.receive(2, 0);
    });
    Endpoint endpoint{Context(config)};
    const Address address = swap_addresses(endpoint, child.line());
    const Completion received = endpoint.wait(endpoint.receive(any_peer, 1, {}), patience);
    ASSERT_EQ(received.status, Status::ok);
    EXPECT_EQ(endpoint.peer_info(received.peer).address.text(), address.text());
    EXPECT_EQ(endpoint.wait(endpoint.send(received.peer, 2, {}), patience).status, Status::ok);
    EXPECT_EQ(endpoint.add_peer(address), received.peer);
    child.line().hang_up();
  });
}

TEST_P(Peers, RemovingOneCancelsItsOperationsAndDeliversCompletedSends) {
  run(
      [](Side& side) {
        side.arrival(1);
        const Buffer buffer(large);
        const Request receive = side.endpoint.receive(side.peer, 2, {});
        const Request send = side.endpoint.send(side.peer, 3, buffer);
        for (int i = 0; i < 100; ++i) side.send(4, small, {.more = true});
        EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        EXPECT_EQ(side.outcome(receive), Status::cancelled);
        EXPECT_EQ(side.outcome(send), Status::cancelled);
        EXPECT_EQ(side.endpoint.peek(any_peer, 1).status, Status::not_found);
        await("the link to close", [&] { return side.links() == 0; });
      },
      [](Side& side) {
        const Request unanswered = side.endpoint.receive(side.peer, 5, {});
        side.send(1, small);
        EXPECT_EQ(side.outcome(unanswered), Status::peer_closed);
        for (int i = 0; i < 100; ++i) side.receive(4, small);
      });
}

TEST_P(Peers, ARemovedIndexIsReusedButItsOldHandleReachesNobody) {
  on_path([&] {
    Child first = spawn(config, [](Side& side) { side.greet(); });
    Child second = spawn(config, [](Side& side) {
      side.receive(2, small);
      EXPECT_EQ(side.endpoint.peek(any_peer, 1).status, Status::not_found);
    });
    Side old(config, first.line());
    Endpoint& endpoint = old.endpoint;
    old.greet();
    ASSERT_EQ(endpoint.remove_peer(old.peer), Status::ok);
    await("the link to close", [&] { return old.links() == 0; });

    Side fresh = old.beside(second.line());
    EXPECT_EQ(fresh.peer.index, old.peer.index);
    EXPECT_NE(fresh.peer, old.peer);
    EXPECT_EQ(endpoint.send(old.peer, 1, {}).status, Status::unknown_peer);
    EXPECT_EQ(endpoint.inject(old.peer, 1, {}), Status::unknown_peer);
    EXPECT_EQ(endpoint.receive(old.peer, 1, {}).status, Status::unknown_peer);
    EXPECT_EQ(endpoint.peek(old.peer, 1).status, Status::unknown_peer);
    EXPECT_EQ(endpoint.remove_peer(old.peer), Status::unknown_peer);
    EXPECT_EQ(thrown_by([&] { (void)endpoint.peer_info(old.peer); }), Status::unknown_peer);
    fresh.send(2, small);
    old.line.hang_up();
    fresh.line.hang_up();
  });
}

TEST_P(Peers, OneThatWasRemovedCanBeAddedAgain) {
  run(
      [](Side& side) {
        for (int round = 0; round < 20; ++round) {
          side.send(1, large);
          side.greet();
          ASSERT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
          side.meet();
          side.peer = side.endpoint.add_peer(side.peer_address);
        }
      },
      [](Side& side) {
        for (int round = 0; round < 20; ++round) {
          side.receive(1, large);
          side.greet();
          ASSERT_EQ(side.failure(), Status::peer_closed);
          ASSERT_EQ(side.endpoint.send(side.peer, 1, {}).status, Status::peer_closed);
          ASSERT_EQ(side.endpoint.add_peer(side.peer_address), side.peer);
          side.meet();
        }
      });
}

TEST_P(Peers, BothSidesConnectingAtOnceEndWithOneLinkAndEveryMessage) {
  const auto race = [&](unsigned seed) {
    return [&, seed](Side& first) {
      std::mt19937 random(seed);
      const Context context(config);
      for (int round = 0; round < (sanitized ? 30 : 100); ++round) {
        Side side(std::make_shared<Endpoint>(context), first.line);
        side.meet();
        spin_for(1us * (random() % 200));
        for (std::uint64_t tag = 0; tag < 3; ++tag) {
          ASSERT_TRUE(side.endpoint.send(side.peer, tag, {}, {.silent = true}));
        }
        for (std::uint64_t tag = 0; tag < 3; ++tag) {
          const Completion received =
              side.finish(side.endpoint.receive(side.peer, 0, {}, {.ignore = 3}));
          ASSERT_EQ(received.status, Status::ok);
          ASSERT_EQ(received.tag, tag);
        }
        side.greet();
        ASSERT_EQ(side.endpoint.peek(side.peer, 0, {.ignore = 3}).status, Status::not_found);
        const std::size_t connections = rail() == std::string("shm") ? 0 : 1;
        await("one link",
              [&] { return side.links() == 1 && tcp_connections().size() == connections; });
        EXPECT_EQ(side.traffic(rail()).links, 1U);
        side.meet();
      }
    };
  };
  run(race(1), race(2));
}

TEST_P(Peers, ManyEndpointsOfOneProcessGetDenseIndices) {
  constexpr std::uint32_t count = 24;
  on_path([&] {
    const Context context(config);
    Endpoint hub(context);
    std::vector<Endpoint> spokes;
    for (std::uint32_t i = 0; i < count; ++i) {
      Endpoint& spoke = spokes.emplace_back(context);
      EXPECT_EQ(hub.add_peer(spoke.address()).index, i);
      ASSERT_TRUE(spoke.send(spoke.add_peer(hub.address()), i, {}));
    }
    for (std::uint32_t i = 0; i < count; ++i) {
      const Completion received = hub.wait(hub.receive(any_peer, i, {}), patience);
      ASSERT_EQ(received.status, Status::ok);
      EXPECT_EQ(received.peer.index, i);
    }
  });
}

TEST(Rails, PeersWithNoneInCommonAreUnreachable) {
  isolated([] {
    Child child = spawn({.rails = "tcp:lo"}, [](Side&) {});
    Side side({.rails = "shm"}, child.line());
    EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, {})), Status::peer_unreachable);
    EXPECT_NE(side.endpoint.peer_info(side.peer).detail, "");
    side.line.hang_up();
  });
}

TEST(Rails, TcpIsUsedWhereOnlyOneSideHasSharedMemory) {
  isolated([] {
    Child child = spawn({.rails = "tcp:lo"}, [](Side& side) { side.receive(1, large); });
    Side side({.rails = "shm,tcp:lo"}, child.line());
    side.send(1, large);
    EXPECT_EQ(side.traffic("tcp:lo").bytes_sent, large);
    side.line.hang_up();
  });
}

TEST(Rails, AnEndpointWithNoneCanSendToItself) {
  isolated([] {
    Endpoint endpoint{Context({.rails = "^shm,tcp"})};
    const Peer self = endpoint.add_peer(endpoint.address());
    for (const std::size_t size : {small, large}) {
      const Buffer out = pattern(size, 1);
      Buffer in(size);
      const Request send = endpoint.send(self, 1, out);
      EXPECT_EQ(endpoint.wait(endpoint.receive(self, 1, in), patience).status, Status::ok);
      EXPECT_EQ(endpoint.wait(send, patience).status, Status::ok);
      EXPECT_TRUE(holds(in, 1));
    }
  });
}

}  // namespace
}  // namespace polyrail::test
