// Striping and failover, measured in virtual time.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "engine/stream/sequence.h"
#include "simulation/world.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr std::uint64_t gigabit = 125'000'000;  // bytes a second
constexpr std::size_t large = 4 << 20;
constexpr Kind like_tcp{
    .max_frame = 33'000, .max_chunk = 256 << 10, .ordered = true, .max_packets = 4096};

Cable cable(std::uint64_t bytes_per_second, Duration delay = 50us, int node = rail::any_node) {
  return {.delay = delay, .jitter = 10us, .bytes_per_second = bytes_per_second, .node = node};
}

// Messages from `a` to `b`.
class Links : public testing::Test {
 protected:
  void connect(std::vector<Cable> cables, const Kind& kind = like_tcp) {
    network.fabric = {.kinds = {kind}, .cables = std::move(cables), .pairing = pairing};
    a = &world.add_node();
    b = &world.add_node({.eager_credit = 8 << 20});
    to = a->add(*b);
    ASSERT_TRUE(b->receive(any_peer, 0, {}));
    ASSERT_TRUE(a->send(to, 0, Bytes()));
    world.run_for(100ms);
    a->completions.clear();
    b->completions.clear();
  }

  void post(std::size_t size) {
    EXPECT_TRUE(b->receive(any_peer, 0, Bytes(in).first(size)));
    EXPECT_TRUE(a->send(to, 0, Bytes(out).first(size)));
    ++open;
  }

  void take() {
    for (Node* const node : {a, b}) {
      for (; !node->completions.empty(); node->completions.pop_front()) {
        EXPECT_EQ(node->completions.front().status, Status::ok);
        if (node == a) continue;
        --open;
        longest_gap = std::max(longest_gap, network.now() - std::exchange(last_at, network.now()));
        delivered += node->completions.front().bytes;
      }
    }
  }

  // Keeps `window` messages under way. Gives the bytes a second of those that end meanwhile.
  double stream(Duration time, std::size_t size = 1 << 20, std::size_t window = 16) {
    const std::uint64_t before = delivered;
    last_at = network.now();
    longest_gap = {};
    const auto top_up = [&] {
      take();
      while (open < window) post(size);
      return false;
    };
    world.run_until(top_up, time);
    return static_cast<double>(delivered - before) / std::chrono::duration<double>(time).count();
  }

  // How long it takes until all that is posted has arrived.
  Duration drain() {
    const Time start = network.now();
    const auto drained = [&] {
      take();
      return open == 0;
    };
    EXPECT_TRUE(world.run_until(drained));
    return network.now() - start;
  }

  [[nodiscard]] std::vector<EventKind> events_on(const std::string& rail) const {
    std::vector<EventKind> kinds;
    for (const Event& event : a->events) {
      if (event.rail == rail) kinds.push_back(event.kind);
    }
    return kinds;
  }

  std::vector<std::byte> out = std::vector<std::byte>(large);
  std::vector<std::byte> in = std::vector<std::byte>(large);
  World world{1};
  Network& network = world.network;
  bool pairing = false;
  Node* a = nullptr;
  Node* b = nullptr;
  Peer to;
  std::size_t open = 0;
  std::uint64_t delivered = 0;
  Time last_at{};
  Duration longest_gap{};
};

TEST_F(Links, TwoUnequalCablesReachTheirSum) {
  connect({cable(gigabit / 4), cable(gigabit)});
  stream(200ms);
  EXPECT_GE(stream(600ms), 0.95 * 1.25 * gigabit);
}

TEST_F(Links, FourUnequalPairsReachTheirSum) {
  pairing = true;
  connect({cable(gigabit / 10), cable(gigabit / 4, 2ms), cable(gigabit), cable(gigabit / 2)});
  stream(200ms);
  EXPECT_GE(stream(600ms), 0.95 * 1.85 * gigabit);
}

TEST_F(Links, ASlowCableDoesNotHoldUpTheTailOfALoneTransfer) {
  connect({cable(gigabit / 100), cable(gigabit)});
  const Duration alone = Duration(1s) * large / gigabit;
  for (int transfer = 0; transfer < 5; ++transfer) {
    post(large);
    // The first finds the cables unmeasured.
    EXPECT_LE(drain(), transfer == 0 ? alone * 3 / 2 : alone * 21 / 20) << transfer;
    world.run_for(100ms);
  }
}

TEST_F(Links, TheOthersMakeUpForACableThatSlowsTenfold) {
  connect({cable(gigabit), cable(gigabit)});
  stream(200ms);
  network.set_rate(0, gigabit / 10);
  stream(600ms);
  EXPECT_GE(stream(400ms), 0.9 * 1.1 * gigabit);
}

TEST_F(Links, AStreamOfEagerMessagesSpreadsOverTheCables) {
  connect({cable(gigabit), cable(gigabit)});
  stream(100ms, 16 << 10, 256);
  EXPECT_GE(stream(200ms, 16 << 10, 256), 0.85 * 2 * gigabit);
}

TEST_F(Links, SmallMessagesTakeTheQuickest) {
  // The far cable has the lower number, and is the only one at first.
  connect({cable(gigabit, 2ms), cable(gigabit, 20us)});
  network.set(1, Fault::severed);
  world.run_for(500ms);
  network.set(1, Fault::none);
  stream(3s, 64, 1);
  stream(20ms, 64, 1);
  EXPECT_LT(longest_gap, 200us);
}

TEST_F(Links, OneNearTheBufferIsPreferredWhileItHasRoom) {
  connect({cable(10 * gigabit, 5us, 0), cable(10 * gigabit, 5us, 1)});
  for (const std::size_t near : {0, 1}) {
    a->engine.options.node_of = [=](const std::byte* /*buffer*/) { return static_cast<int>(near); };
    stream(10ms);
    EXPECT_GE(stream(20ms), 0.9 * 20 * gigabit);
    drain();
    const std::uint64_t far_before = a->traffic(1 - near).sent;
    stream(5ms, 128 << 10, 1);
    drain();
    EXPECT_EQ(a->traffic(1 - near).sent, far_before);
  }
}

TEST_F(Links, AStoppedReceiverMakesNoneSuspect) {
  connect({cable(gigabit), cable(gigabit)});
  stream(100ms);
  b->stopped = true;
  world.run_for(20s);
  b->stopped = false;
  drain();
  for (const char* const rail : {"sim:0", "sim:1"}) {
    EXPECT_THAT(events_on(rail), ElementsAre(EventKind::link_up));
  }
}

TEST_F(Links, EventsTellWhatBecameOfEach) {
  using enum EventKind;
  connect({cable(gigabit / 10), cable(gigabit / 10)});
  for (const Duration silence : {300ms, 1500ms}) {
    network.set(0, Fault::silent);
    stream(silence);
    network.set(0, Fault::none);
    stream(1s);
  }
  world.crash(*b);
  ASSERT_TRUE(world.run_until([&] { return a->status(to) == Status::peer_dead; }));
  std::vector<EventKind> first = events_on("sim:0");
  first.resize(6);  // the crash may add to them
  EXPECT_THAT(first, ElementsAre(link_up, link_suspect, link_up, link_suspect, link_down, link_up));
  EXPECT_THAT(events_on(""), ElementsAre(peer_up, peer_down));
  EXPECT_EQ(a->events.back().status, Status::peer_dead);
}

TEST_F(Links, EachLoneMessageIsAcknowledgedWithinTheDelay) {
  connect({cable(gigabit)});
  const engine::Retention& kept = a->channel_to(b->identity())->stream.retention;
  for (int i = 0; i < 5; ++i) {
    world.run_for(3s + (7ms * i));
    post(8);
    ASSERT_FALSE(kept.empty());
    EXPECT_TRUE(world.run_until([&] { return kept.empty(); }, engine::ack_delay + 1ms)) << i;
  }
}

TEST_F(Links, QuickOnesThatWereIdleAreCheckedSoonAfterAMessage) {
  Kind quick = like_tcp;
  quick.low_latency = true;
  connect({cable(gigabit), cable(gigabit)}, quick);
  const engine::Channel& channel = *a->channel_to(b->identity());
  for (int i = 0; i < 5; ++i) {
    world.run_for(3s + (37ms * i));
    ASSERT_GT(channel.wake_at, a->clock() + engine::brisk_check);
    post(8);
    EXPECT_LE(channel.wake_at, a->clock() + engine::brisk_check) << i;
  }
}

class Cut : public Links, public testing::WithParamInterface<std::tuple<Fault, std::size_t>> {
 protected:
  Fault fault = std::get<0>(GetParam());
  std::size_t which = std::get<1>(GetParam());
};

TEST_P(Cut, StallsBrieflyAndTheCableThenCarriesItsShareAgain) {
  connect({cable(gigabit / 4), cable(gigabit / 4)});
  stream(200ms, 256 << 10);
  network.set(a->host, which, fault);
  stream(1500ms, 256 << 10, 4);
  EXPECT_LE(longest_gap, fault == Fault::unplugged ? 50ms : 300ms);
  network.set(a->host, which, Fault::none);
  stream(1500ms, 256 << 10);
  EXPECT_GE(stream(500ms, 256 << 10), 0.9 * gigabit / 2);
}

TEST_P(Cut, AFlappingCableIsNoWorseThanNone) {
  connect({cable(gigabit / 4), cable(gigabit / 4)});
  double sum = 0;
  constexpr int flaps = 10;
  for (int flap = 0; flap < flaps; ++flap) {
    for (const Fault state : {fault, Fault::none}) {
      network.set(a->host, which, state);
      sum += stream(200ms, 256 << 10, 32);
    }
  }
  EXPECT_GE(sum / (2 * flaps), 0.97 * gigabit / 4);
}

INSTANTIATE_TEST_SUITE_P(Faults, Cut,
                         testing::Combine(testing::Values(Fault::severed, Fault::silent,
                                                          Fault::unplugged, Fault::deaf,
                                                          Fault::mute),
                                          testing::Values(0, 1)));

}  // namespace
}  // namespace polyrail::sim
