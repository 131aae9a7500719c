// A call that cannot be right is refused, posts nothing, and leaves the endpoint usable.
#include "support/path.h"

namespace polyrail::test {
namespace {

void with_endpoint(const std::function<void(Endpoint&, Peer)>& body) {
  isolated([&] {
    Endpoint endpoint{Context(config_for(Path::self))};
    const Peer self = endpoint.add_peer(endpoint.address());
    body(endpoint, self);
    std::array<Completion, 1> room;
    EXPECT_TRUE(endpoint.poll(room).empty());
    EXPECT_EQ(endpoint.inject(self, 1, {}), Status::ok);
    EXPECT_EQ(endpoint.wait(endpoint.receive(self, 1, {}), patience).status, Status::ok);
  });
}

TEST(Arguments, APeerThatWasNeverAddedIsUnknown) {
  with_endpoint([](Endpoint& endpoint, Peer self) {
    for (const Peer peer : {Peer{.index = 7}, Peer{self.index, self.generation + 1}}) {
      EXPECT_EQ(endpoint.send(peer, 1, {}).status, Status::unknown_peer);
      EXPECT_EQ(endpoint.inject(peer, 1, {}), Status::unknown_peer);
      EXPECT_EQ(endpoint.receive(peer, 1, {}).status, Status::unknown_peer);
      EXPECT_EQ(endpoint.peek(peer, 1).status, Status::unknown_peer);
      EXPECT_EQ(endpoint.remove_peer(peer), Status::unknown_peer);
      EXPECT_EQ(thrown_by([&] { (void)endpoint.peer_info(peer); }), Status::unknown_peer);
    }
    EXPECT_EQ(endpoint.send(any_peer, 1, {}).status, Status::unknown_peer);
  });
}

TEST(Arguments, InjectTakesOnlyASmallMessageAtTheFirstLevel) {
  with_endpoint([](Endpoint& endpoint, Peer self) {
    EXPECT_EQ(endpoint.inject(self, 1, Buffer(max_inject_bytes + 1)), Status::invalid_argument);
    EXPECT_EQ(endpoint.inject(self, 1, {}, {.level = Level::delivered}), Status::invalid_argument);
  });
}

TEST(Arguments, TooManyPartsAreRefused) {
  with_endpoint([](Endpoint& endpoint, Peer self) {
    EXPECT_EQ(endpoint.send_parts(self, 1, std::vector<ConstBytes>(max_parts + 1)).status,
              Status::invalid_argument);
    EXPECT_EQ(endpoint.receive_parts(self, 1, std::vector<Bytes>(max_parts + 1)).status,
              Status::invalid_argument);
  });
}

TEST(Arguments, NoPartsMakeAnEmptyMessage) {
  with_endpoint([](Endpoint& endpoint, Peer self) {
    EXPECT_EQ(endpoint.wait(endpoint.send_parts(self, 1, {}), patience).status, Status::ok);
    EXPECT_EQ(endpoint.wait(endpoint.receive_parts(self, 1, {}), patience).status, Status::ok);
  });
}

TEST(Arguments, MadeUpRequestsAndClaimsAreNotFound) {
  with_endpoint([](Endpoint& endpoint, Peer) {
    for (const std::uint64_t id : {std::uint64_t{0}, std::uint64_t{12345}, ~std::uint64_t{0}}) {
      const Request request{.id = id, .status = Status::ok};
      EXPECT_EQ(endpoint.wait(request, patience).status, Status::not_found);
      EXPECT_EQ(endpoint.cancel(request), Status::not_found);
      EXPECT_EQ(endpoint.receive(Claim{id}, {}).status, Status::not_found);
      EXPECT_EQ(endpoint.discard(Claim{id}), Status::not_found);
    }
  });
}

TEST(Arguments, WaitingForARequestThatWasNotPostedGivesItsStatus) {
  with_endpoint([](Endpoint& endpoint, Peer) {
    EXPECT_EQ(endpoint.wait(Request{.status = Status::busy}, patience).status, Status::busy);
  });
}

TEST(Arguments, WaitingWithNoRoomForACompletionIsRefused) {
  with_endpoint([](Endpoint& endpoint, Peer) {
    EXPECT_EQ(endpoint.wait(std::span<Completion>(), patience).status, Status::invalid_argument);
  });
}

TEST(Arguments, ANegativeTimeoutHasPassedAlready) {
  with_endpoint([](Endpoint& endpoint, Peer) {
    std::array<Completion, 1> room;
    EXPECT_EQ(endpoint.wait(room, -1s).status, Status::timed_out);
    EXPECT_EQ(endpoint.wait(room, std::chrono::nanoseconds::min()).status, Status::timed_out);
  });
}

TEST(Arguments, AMovedEndpointKeepsItsPeersAndRequests) {
  with_endpoint([](Endpoint& endpoint, Peer self) {
    const Request request = endpoint.receive(self, 2, {});
    Endpoint moved(std::move(endpoint));
    EXPECT_EQ(moved.inject(self, 2, {}), Status::ok);
    endpoint = std::move(moved);
    EXPECT_EQ(endpoint.wait(request, patience).status, Status::ok);
  });
}

}  // namespace
}  // namespace polyrail::test
