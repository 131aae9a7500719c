// Striping and failover, measured in virtual time.
#include "simulation/links.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "engine/stream/sequence.h"

namespace polyrail::sim {
namespace {

using testing::ElementsAre;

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

class Delays : public Links, public testing::WithParamInterface<Duration> {};

TEST_P(Delays, ANearAndAFarCableReachTheirSumWithLittleSentTwice) {
  connect({cable(gigabit / 10, 500us), cable(gigabit / 10, GetParam() / 2)});
  stream(2s, large, 8);
  const std::uint64_t before = a->total(&rail::Traffic::sent);
  stream(4s, large, 8);
  EXPECT_GE(a->total(&rail::Traffic::sent) - before, 4 * 0.95 * 2 * gigabit / 10);
  EXPECT_LE(a->total(&rail::Traffic::repeated), a->total(&rail::Traffic::sent) / 100);
}

INSTANTIATE_TEST_SUITE_P(RoundTrips, Delays, testing::Values(5ms, 20ms, 80ms));

// So many cables of 400 Gbit/s, and a lone transfer of so many MiB.
class Fast : public Links, public testing::WithParamInterface<std::pair<int, std::size_t>> {
 protected:
  Duration median_time() {
    std::vector<Duration> times;
    for (int transfer = 0; transfer < 15; ++transfer) {
      post(GetParam().second << 20U);
      times.push_back(drain());
      world.run_for(1ms);
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }
};

TEST_P(Fast, ACableOfASixteenthTheSpeedSlowsNothing) {
  const auto count = static_cast<std::size_t>(GetParam().first);
  std::vector<Cable> cables(count,
                            {.delay = 2us, .jitter = 100ns, .bytes_per_second = 400 * gigabit});
  cables.push_back({.delay = 10us, .jitter = 100ns, .bytes_per_second = 25 * gigabit});
  Kind kind = like_tcp;
  kind.max_chunk = 1 << 20;
  world.tick = 1us;
  connect(cables, kind);
  median_time();  // The cables are measured first.
  const Duration with = median_time();
  network.set(count, Fault::severed);
  world.run_for(100ms);
  const Duration without = median_time();
  EXPECT_LE(with.count(), without.count() * 11 / 10);
  const Duration on_the_wire = Duration(1s) * (GetParam().second << 20U) / (count * 400 * gigabit);
  EXPECT_LE(with.count(), ((on_the_wire * 5 / 4) + 15us).count());
}

INSTANTIATE_TEST_SUITE_P(Cables, Fast,
                         testing::Values(std::pair(8, 32), std::pair(8, 8), std::pair(1, 1)));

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
