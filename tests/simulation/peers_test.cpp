// Incarnations, proofs of life and death, and the peer timeout, in virtual time.
#include <gtest/gtest.h>

#include <array>

#include "engine/closing.h"
#include "engine/lifecycle.h"
#include "simulation/world.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

class Peers : public testing::TestWithParam<int> {
 protected:
  // One message that the receiver has taken, and the status of the first step that failed.
  Status exchange(Node& from, Node& to) {
    std::array<std::byte, 1> out{static_cast<std::byte>(++count)};
    std::array<std::byte, 1> in{};
    if (!to.receive(any_peer, count, in)) return Status::busy;
    const Request request = from.send(from.add(to), count, out, {.level = Level::matched});
    const Status status = request ? world.next_completion(from).status : request.status;
    if (status != Status::ok) return status;
    const Status received = world.next_completion(to).status;
    EXPECT_EQ(in, out);
    return received;
  }

  std::vector<std::byte> buffer = std::vector<std::byte>(50'000);
  std::uint64_t count = 0;
  World world{static_cast<std::uint64_t>(GetParam())};
};

TEST_P(Peers, AWrongSecretIsRefusedAndTheRightOneThenWorks) {
  Node& a = world.add_node();
  Node& b = world.add_node();
  wire::AddressInfo forged = b.engine.options.info;
  forged.secret.back() ^= std::byte{1};
  ASSERT_TRUE(a.send(engine::add_peer(a.engine, wire::encode(forged)), 1, buffer));
  EXPECT_EQ(world.next_completion(a).status, Status::refused);
  EXPECT_EQ(b.engine.peers.slots(), 0U);
  EXPECT_EQ(exchange(a, b), Status::ok);
}

TEST_P(Peers, ACrashFailsOnlyThatPeerAndARestartIsANewOne) {
  Node& a = world.add_node();
  Node& doomed = world.add_node();
  Node& bystander = world.add_node();
  ASSERT_EQ(exchange(a, doomed), Status::ok);
  const Peer dead = a.add(doomed);
  ASSERT_TRUE(a.send(dead, 1, buffer));
  world.crash(doomed);
  EXPECT_EQ(world.next_completion(a, 100ms).status, Status::peer_dead);
  EXPECT_EQ(a.send(dead, 1, buffer).status, Status::peer_dead);
  EXPECT_EQ(exchange(a, bystander), Status::ok);
  Node& restarted = world.add_node();
  EXPECT_NE(a.add(restarted), dead);
  EXPECT_EQ(exchange(restarted, a), Status::ok);
}

TEST_P(Peers, AnEnvelopeOfADeadPeerFailsItsReceiveAndKeepsLaterMessagesInTheirPlace) {
  Node& a = world.add_node();
  Node& doomed = world.add_node();
  const Peer source = a.add(doomed);
  std::array<std::byte, 3> small{};
  ASSERT_TRUE(doomed.send(doomed.add(a), 7, buffer));
  ASSERT_TRUE(doomed.send(doomed.add(a), 7, small));
  world.run_for(50ms);
  world.crash(doomed);
  ASSERT_TRUE(world.run_until([&] { return a.status(source) == Status::peer_dead; }));
  ASSERT_TRUE(a.receive(source, 7, buffer));
  ASSERT_TRUE(a.receive(source, 7, buffer));
  EXPECT_EQ(world.next_completion(a).status, Status::peer_dead);
  EXPECT_EQ(world.next_completion(a).bytes, small.size());
}

TEST_P(Peers, AStoppedPeerIsNeverTimedOut) {
  Node& a = world.add_node({.peer_timeout = 200ms});
  Node& b = world.add_node({.peer_timeout = 200ms});
  if (GetParam() % 2 == 0) {
    ASSERT_EQ(exchange(a, b), Status::ok);
  }
  b.stopped = true;
  ASSERT_TRUE(a.send(a.add(b), 0, buffer));
  EXPECT_EQ(world.next_completion(a, 8s).status, Status::timed_out);
  b.stopped = false;
  std::vector<std::byte> in(buffer.size());
  ASSERT_TRUE(b.receive(any_peer, 0, in));
  EXPECT_EQ(world.next_completion(b).status, Status::ok);
  EXPECT_EQ(world.next_completion(a).status, Status::ok);
}

TEST_P(Peers, AnotherProgramOnThePortIsTimedOut) {
  Node& a = world.add_node({.peer_timeout = 2s});
  Node& b = world.add_node();
  if (GetParam() % 2 == 0) {
    ASSERT_EQ(exchange(a, b), Status::ok);
  }
  const Peer peer = a.add(b);
  b.host.squatter = true;
  world.crash(b);
  ASSERT_TRUE(a.send(peer, 0, buffer));
  EXPECT_EQ(world.next_completion(a, 4s).status, Status::peer_unreachable);
}

TEST_P(Peers, ARefusalOnARouteThatNeverWorkedIsNoDeathAndTheOtherSideMayDial) {
  Node& a = world.add_node();
  Node& b = world.add_node();
  b.host.refuses_callers = true;
  const Peer peer = a.add(b);
  ASSERT_TRUE(a.send(peer, 0, buffer));
  EXPECT_EQ(world.next_completion(a, 3s).status, Status::timed_out);
  std::vector<std::byte> in(buffer.size());
  ASSERT_TRUE(b.receive(b.add(a), 0, in));
  EXPECT_EQ(world.next_completion(b).status, Status::ok);
  EXPECT_EQ(world.next_completion(a).status, Status::ok);

  b.stopped = true;
  world.network.set_all(Fault::severed);
  world.run_for(200ms);
  world.network.set_all(Fault::none);
  world.run_for(3s);
  EXPECT_EQ(a.status(peer), Status::ok) << "though its links are gone, and it refuses ours";
  b.stopped = false;
  EXPECT_EQ(exchange(a, b), Status::ok);
}

TEST_P(Peers, RefusalsThatAPeerOutlivesProveNothingLater) {
  Node& a = world.add_node();
  Node& b = world.add_node();
  ASSERT_EQ(exchange(a, b), Status::ok);
  world.run_for(100ms);
  a.host.refuses_callers = b.host.refuses_callers = true;
  world.network.set(0, Fault::severed);
  world.run_for(200ms);
  world.network.set(0, Fault::none);
  world.run_for(2s);
  ASSERT_EQ(exchange(a, b), Status::ok);
  world.network.set(1, Fault::silent);
  ASSERT_TRUE(a.send(a.add(b), 0, buffer));
  EXPECT_EQ(world.next_completion(a, 5s).status, Status::timed_out);
}

TEST_P(Peers, TheSideThatWasDialledSeesACrashToo) {
  Node& a = world.add_node();
  Node& doomed = world.add_node();
  ASSERT_EQ(exchange(doomed, a), Status::ok);
  ASSERT_TRUE(a.receive(a.add(doomed), 0, buffer));
  world.run_for(1ms);
  world.crash(doomed);
  EXPECT_EQ(world.next_completion(a, 100ms).status, Status::peer_dead);
}

TEST_P(Peers, AnIdleOneThatVanishesIsNoticed) {
  Node& a = world.add_node({.peer_timeout = 2s});
  Node& b = world.add_node();
  ASSERT_EQ(exchange(b, a), Status::ok);
  world.run_for(5s);
  world.network.set_all(Fault::silent);
  EXPECT_TRUE(world.run_until([&] { return a.status(a.engine.peers.at(0).handle) != Status::ok; },
                              2s + keepalive + 3s));
}

TEST_P(Peers, AnOutageShorterThanTheTimeoutCostsNothing) {
  Node& a = world.add_node({.peer_timeout = 3s});
  Node& b = world.add_node({.peer_timeout = 3s});
  ASSERT_EQ(exchange(a, b), Status::ok);
  world.network.set_all(GetParam() % 2 == 0 ? Fault::severed : Fault::silent);
  std::vector<std::byte> in(buffer.size());
  ASSERT_TRUE(a.send(a.add(b), 0, buffer));
  ASSERT_TRUE(b.receive(b.add(a), 0, in));
  EXPECT_EQ(world.next_completion(a, 2s).status, Status::timed_out);
  world.network.set_all(Fault::none);
  EXPECT_EQ(world.next_completion(a).status, Status::ok);
  EXPECT_EQ(world.next_completion(b).status, Status::ok);
}

// An MPI job has such a timeout. No pause between dials may grow with it, or with the outage.
TEST_P(Peers, AfterAnOutageOfMinutesTransfersGoOnAtOnceAndSoDoesClosing) {
  Node& a = world.add_node({.peer_timeout = 15min});
  Node& b = world.add_node({.peer_timeout = 15min});
  ASSERT_EQ(exchange(a, b), Status::ok);
  std::vector<std::byte> in(buffer.size());
  for (const Duration outage : {13s, 120s}) {
    world.network.set_all(GetParam() % 2 == 0 ? Fault::severed : Fault::silent);
    ASSERT_TRUE(a.send(a.add(b), 0, buffer));
    ASSERT_TRUE(b.receive(b.add(a), 0, in));
    EXPECT_EQ(world.next_completion(a, outage).status, Status::timed_out);
    world.network.set_all(Fault::none);
    EXPECT_EQ(world.next_completion(a, 500ms).status, Status::ok);
    EXPECT_EQ(world.next_completion(b, 500ms).status, Status::ok);
  }

  ASSERT_TRUE(a.send(a.add(b), 0, buffer, {.level = Level::matched}));
  for (Node* const node : {&a, &b}) {
    engine::begin_close(node->engine);
    node->settle();
  }
  EXPECT_TRUE(world.run_until([&] { return a.engine.channels + b.engine.channels == 0; }, 1s));
}

TEST_P(Peers, OutOfReachForTheTimeoutFailsAndNotSooner) {
  Node& a = world.add_node({.peer_timeout = 1s});
  Node& b = world.add_node();
  ASSERT_EQ(exchange(a, b), Status::ok);
  world.network.set_all(GetParam() % 2 == 0 ? Fault::severed : Fault::silent);
  ASSERT_TRUE(a.receive(a.add(b), 0, buffer));
  EXPECT_EQ(world.next_completion(a, 990ms).status, Status::timed_out);
  EXPECT_EQ(world.next_completion(a, keepalive + 1s).status, Status::peer_unreachable);
}

TEST_P(Peers, OneThatWasGivenUpOnLearnsSoAndBothStartAfresh) {
  Node& a = world.add_node({.peer_timeout = 200ms});
  Node& b = world.add_node({.peer_timeout = 1h});
  ASSERT_EQ(exchange(a, b), Status::ok);
  ASSERT_TRUE(a.receive(a.add(b), 0, buffer));
  ASSERT_TRUE(b.receive(b.add(a), 0, buffer));
  world.network.set_all(Fault::severed);
  ASSERT_EQ(world.next_completion(a).status, Status::peer_unreachable);
  world.network.set_all(Fault::none);
  EXPECT_EQ(world.next_completion(b).status, Status::peer_reset);
  EXPECT_EQ(GetParam() % 2 == 0 ? exchange(a, b) : exchange(b, a), Status::ok);
  EXPECT_EQ(GetParam() % 2 == 0 ? exchange(b, a) : exchange(a, b), Status::ok);
}

TEST_P(Peers, ClosingWaitsUntilCompletedSendsHaveArrivedThoughALinkIsCut) {
  Node& a = world.add_node();
  Node& b = world.add_node();
  ASSERT_EQ(exchange(a, b), Status::ok);
  constexpr std::size_t sends = 20;
  for (std::size_t i = 0; i < sends; ++i) ASSERT_TRUE(a.send(a.add(b), 0, Bytes(buffer).first(i)));
  world.network.set(GetParam() % 2, Fault::severed);
  engine::begin_close(a.engine);
  a.settle();
  ASSERT_TRUE(world.run_until([&] { return a.engine.channels == 0; }));
  EXPECT_EQ(a.engine.undelivered, 0U);
  world.crash(a);
  for (std::size_t i = 0; i < sends; ++i) {
    ASSERT_TRUE(b.receive(any_peer, 0, buffer));
    EXPECT_EQ(world.next_completion(b).bytes, i);
  }
}

TEST_P(Peers, DepartedGuestsAreForgottenInTheEnd) {
  Node& server = world.add_node();
  for (std::size_t i = 0; i < engine::max_departed_guests + 100; ++i) {
    Node& client = world.add_node();
    ASSERT_EQ(exchange(client, server), Status::ok);
    world.run_for(1ms);  // for the server to find that it could dial the client
    world.crash(client);
    ASSERT_TRUE(world.run_until([&] { return server.engine.channels == 0; }));
  }
  EXPECT_EQ(server.engine.peers.slots(), engine::max_departed_guests + 1);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Peers, testing::Range(1, 7));

}  // namespace
}  // namespace polyrail::sim
