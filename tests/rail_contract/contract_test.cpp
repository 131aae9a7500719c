// What src/rail/rail.h promises, held against every rail.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <random>

#include "os/system.h"
#include "rail/polling.h"
#include "rail_contract/bench.h"
#include "wire/greeting.h"

namespace polyrail::contract {
namespace {

bool readable(int descriptor, int milliseconds) {
  pollfd fd{.fd = descriptor, .events = POLLIN, .revents = 0};
  return ::poll(&fd, 1, milliseconds) == 1;
}

class AnyRail : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    ASSERT_TRUE(bench.connect());
    traits = near.got.link->traits;
  }

  static bool try_send(const End& from, const Buffer& frame, bool more = false) {
    const rail::Sent sent = from.got.link->send(frame, more);
    if (sent == rail::Sent::held && !more) from.rail->flush();
    return sent != rail::Sent::busy;
  }

  void send(const Buffer& frame) {
    ASSERT_TRUE(bench.poll_until([&] { return try_send(near, frame); }));
  }

  void send_chunk(std::uint64_t id, const std::vector<Bytes>& parts) {
    ASSERT_TRUE(bench.poll_until([&] {
      return near.got.link->send_chunk({.receive = id, .offset = 256 * id}, parts, ~id, {});
    }));
    near.rail->flush();
  }

  // Sends with nobody reading, until the link has no room. Returns what it took.
  std::vector<Buffer> fill() {
    std::vector<Buffer> sent;
    for (Buffer frame = noise(traits.max_frame, 0); try_send(near, frame); ++frame_count(frame)) {
      sent.push_back(frame);
      EXPECT_LT(sent.size() * frame.size(), 64U << 20U) << "it never pushes back";
      if (HasFailure()) break;
    }
    return sent;
  }

  static std::uint8_t& frame_count(Buffer& frame) {
    return reinterpret_cast<std::uint8_t&>(frame[0]);
  }

  void expect_frames(std::vector<Buffer> sent) {
    ASSERT_TRUE(bench.poll_until([&] { return far.got.frames.size() >= sent.size(); }));
    for (int i = 0; i < 10; ++i) bench.poll(far);
    std::vector<Buffer> got = far.got.frames;
    if (!traits.lossless) {
      std::ranges::sort(sent);
      std::ranges::sort(got);
    }
    EXPECT_TRUE(got == sent);
  }

  Bench bench{GetParam()};
  End& near = bench.near();
  End& far = bench.far();
  rail::Traits traits;
};

TEST_P(AnyRail, HasRoomForAHandshakeAndWholeChunkUnits) {
  EXPECT_GE(traits.max_frame, sizeof(wire::Header) + wire::max_sealed_bytes);
  EXPECT_LE(traits.max_frame, wire::max_frame_bytes);
  EXPECT_LE(traits.max_chunk, wire::max_chunk_bytes);
  EXPECT_EQ(traits.max_chunk % wire::chunk_unit, 0U);
  EXPECT_EQ(near.rail->traits.max_frame, traits.max_frame);
  EXPECT_NE(near.got.link->traffic, nullptr);
  EXPECT_NE(far.got.link->traffic, nullptr);
}

TEST_P(AnyRail, FramesOfEverySizeArriveWholeAndOnce) {
  std::vector<Buffer> sent;
  std::mt19937 random(7);
  for (std::size_t size = 1; size < 200; ++size) sent.push_back(noise(size, size));
  for (int i = 0; i < 150; ++i) sent.push_back(noise(1 + (random() % traits.max_frame), i));
  sent.push_back(noise(traits.max_frame, 0));
  for (const Buffer& frame : sent) send(frame);
  expect_frames(sent);
}

TEST_P(AnyRail, PushesBackWhileNobodyReadsAndLosesNothing) {
  std::vector<Buffer> sent = fill();
  EXPECT_LT(near.got.link->health(os::now(), false).silence, std::chrono::milliseconds(60));
  sent.push_back(noise(traits.max_frame, 1));
  send(sent.back());
  expect_frames(sent);
}

TEST_P(AnyRail, AChunkArrivesWholeAfterAHeldFrameOfAnyLength) {
  Buffer source = noise(std::min<std::size_t>(traits.max_chunk, 20'000), 1);
  std::vector<Buffer> sent;
  for (std::size_t size = 1; size < 140; ++size) {
    Buffer target(source.size());
    far.got.places[size] = {target};
    sent.push_back(noise(size, size));
    ASSERT_TRUE(bench.poll_until([&] { return try_send(near, sent.back(), true); }));
    send_chunk(size, {source});
    ASSERT_TRUE(bench.poll_until([&] { return far.got.landed.size() == size; }));
    ASSERT_TRUE(target == source) << size;
  }
  expect_frames(sent);
}

TEST_P(AnyRail, AChunkThatIsDroppedStillEndsOnce) {
  Buffer source = noise(traits.max_chunk, 1);
  send_chunk(1, {source});
  ASSERT_TRUE(bench.poll_until([&] { return !far.got.dropped.empty(); }));
  send(noise(20, 2));
  expect_frames({noise(20, 2)});
  EXPECT_EQ(far.got.dropped.size(), 1U);
  EXPECT_TRUE(far.got.landed.empty());
}

TEST_P(AnyRail, HeldFramesLeaveWithAFlush) {
  const std::vector<Buffer> sent{noise(20, 1), noise(20, 2), noise(20, 3)};
  for (const Buffer& frame : sent) ASSERT_TRUE(try_send(near, frame, true));
  near.rail->flush();
  EXPECT_TRUE(bench.poll_until([&] { return far.got.frames.size() == sent.size(); }, &far));
}

TEST_P(AnyRail, ASinkThatWantsNoMoreGetsTheRestInLaterPolls) {
  far.got.hungry = false;
  std::vector<Buffer> sent;
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(try_send(near, sent.emplace_back(noise(30, i))));
  std::size_t seen = 0;
  const auto all_here = [&] {
    EXPECT_LE(far.got.frames.size() - std::exchange(seen, far.got.frames.size()), 1U);
    return seen == sent.size();
  };
  EXPECT_TRUE(bench.poll_until(all_here, &far));
  expect_frames(sent);
}

TEST_P(AnyRail, ChunksAreGatheredAndScattered) {
  std::uint64_t id = 0;
  for (const std::size_t size : {std::size_t{5000}, traits.max_chunk}) {
    for (const auto& [gathered, scattered] : {std::pair(1, 1), {3, 1024}, {1024, 2}}) {
      Buffer source = noise(size, ++id);
      Buffer target(size);
      far.got.places[id] = split(target, scattered);
      send_chunk(id, split(source, gathered));
      ASSERT_TRUE(bench.poll_until([&] { return far.got.landed.size() == id; }));
      EXPECT_EQ(far.got.landed.back().offset, 256 * id);
      EXPECT_TRUE(target == source);
    }
  }
}

TEST_P(AnyRail, ADroppedChunkDisturbsNothingAfterIt) {
  Buffer source = noise(traits.max_chunk, 1);
  send_chunk(1, {source});
  send(noise(40, 2));
  ASSERT_TRUE(bench.poll_until([&] { return far.got.begun.size() == 1; }));
  expect_frames({noise(40, 2)});
  EXPECT_TRUE(far.got.landed.empty());
}

TEST_P(AnyRail, AWithdrawnChunkArrivesAsItWasThoughItsBufferIsReused) {
  const Buffer original = noise(traits.max_chunk, 1);
  Buffer source = original;
  std::deque<Buffer> targets;
  // With nobody reading, the last one that the link takes is stuck part-way.
  while (near.got.link->send_chunk({.receive = targets.size()}, std::array{Bytes(source)}, 9, {})) {
    const std::uint64_t id = targets.size();
    far.got.places[id] = {targets.emplace_back(source.size())};
  }
  near.rail->flush();
  near.got.link->withdraw(9);
  std::ranges::fill(source, std::byte{0});
  ASSERT_TRUE(bench.poll_until([&] { return far.got.landed.size() == targets.size(); }));
  for (const Buffer& target : targets) EXPECT_TRUE(target == original);
}

TEST_P(AnyRail, ChunksOfShortPartsKeepTheirOwnBytesWhileTheLinkIsFull) {
  std::deque<Buffer> sources;
  std::deque<Buffer> targets;
  for (std::uint64_t id = 0;; ++id) {
    Buffer& source = sources.emplace_back(noise(traits.max_chunk, id));
    if (!near.got.link->send_chunk({.receive = id}, split(source, source.size() / 576), 9, {}))
      break;
    far.got.places[id] = {targets.emplace_back(source.size())};
  }
  near.rail->flush();
  // An idle link gives its buffers back, but not one that it has yet to send from.
  for (int i = 0; i < 2; ++i) std::ignore = near.got.link->health(os::now(), false);
  ASSERT_TRUE(bench.poll_until([&] { return far.got.landed.size() == targets.size(); }));
  sources.pop_back();
  EXPECT_TRUE(targets == sources);
}

TEST_P(AnyRail, NothingLandsInAWithdrawnPlace) {
  Buffer source = noise(traits.max_chunk, 1);
  Buffer target(source.size());
  // Behind a backlog, so that a rail which lands in steps is caught between two.
  std::vector<Buffer> sent = fill();
  far.got.places[1] = {target};
  send_chunk(1, {source});
  ASSERT_TRUE(bench.poll_until([&] { return !far.got.begun.empty(); }));
  far.got.link->withdraw(1);
  const std::size_t landed = far.got.landed.size();
  std::ranges::fill(target, std::byte{0});
  send(sent.emplace_back(noise(40, 2)));
  expect_frames(sent);
  EXPECT_TRUE(target == Buffer(target.size()));
  EXPECT_EQ(far.got.landed.size(), landed);
}

class RailWithAPeer : public AnyRail {};

TEST_P(RailWithAPeer, CarriesFramesBackToTheSideThatDialled) {
  send(noise(10, 1));
  expect_frames({noise(10, 1)});
  ASSERT_TRUE(try_send(far, noise(10, 2)));
  ASSERT_TRUE(bench.poll_until([&] { return !near.got.frames.empty(); }));
  EXPECT_TRUE(near.got.frames[0] == noise(10, 2));
}

TEST_P(RailWithAPeer, WhatWasSentBeforeACloseArrivesBeforeTheLoss) {
  for (int i = 0; i < 10; ++i) ASSERT_TRUE(try_send(near, noise(100, i), true));
  near.got.link->close();
  ASSERT_TRUE(bench.poll_until([&] { return far.got.loss.has_value(); }));
  EXPECT_EQ(far.got.loss, rail::Loss::broken);
  EXPECT_EQ(far.got.frames_before_loss, 10U);
  EXPECT_FALSE(near.got.loss);
}

TEST_P(RailWithAPeer, APeerThatIsGoneLosesTheLinkAndIsThenAbsent) {
  far.rail.reset();
  ASSERT_TRUE(bench.poll_until([&] { return near.got.loss.has_value(); }));
  // Such a link is opened by way of another, which would be the one to find the peer absent.
  if (bench.needs_reply()) return;
  near.got.loss.reset();
  bench.dial();
  ASSERT_TRUE(bench.poll_until([&] { return near.got.loss.has_value(); }));
  EXPECT_EQ(near.got.loss, rail::Loss::absent);
}

class RailThatSleeps : public AnyRail {
 protected:
  // Afterwards the end's poller is not readable until something happens.
  void fall_asleep(End& end, const std::function<void()>& retry = [] {}) {
    do {
      retry();
      end.rail->arm(os::now());
    } while (bench.poll(end) || readable(end.poller.descriptor(), 20));
  }
};

TEST_P(RailThatSleeps, AFrameWakesAnArmedReceiver) {
  for (std::size_t round = 1; round <= 3; ++round) {
    fall_asleep(far);
    ASSERT_TRUE(try_send(near, noise(10, round)));
    ASSERT_TRUE(readable(far.poller.descriptor(), 10'000));
    ASSERT_TRUE(bench.poll_until([&] { return far.got.frames.size() == round; }, &far));
  }
}

TEST_P(RailThatSleeps, AFrameWakesAReceiverThatWasBusyUntilItSlept) {
  for (std::size_t round = 1; round <= 200; ++round) {
    ASSERT_TRUE(try_send(near, noise(10, round)));
    ASSERT_TRUE(bench.poll_until([&] { return far.got.frames.size() == round; }));
  }
  fall_asleep(far);
  ASSERT_TRUE(try_send(near, noise(10, 0)));
  EXPECT_TRUE(readable(far.poller.descriptor(), 10'000));
}

TEST_P(RailThatSleeps, RoomWakesAnArmedSender) {
  fall_asleep(near, [&] { fill(); });
  EXPECT_TRUE(bench.poll_until([&] { return readable(near.poller.descriptor(), 0); }, &far));
}

std::string name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

TEST_P(RailThatSleeps, APollThatTakesAnotherRailsEventAsksForAnotherPass) {
  struct Other final : os::Watcher {
    void on_ready(std::uint32_t /*events*/) noexcept override { told = true; }
    bool told = false;
  } other;
  const os::Bell bell;
  ASSERT_TRUE(near.poller.add(bell.descriptor(), EPOLLIN | EPOLLET, &other));
  fall_asleep(near, [&] { fill(); });
  bell.ring();
  const bool worked = rail::poll_flagged(near.rail->needs_poll.set(), near.got);
  EXPECT_EQ(other.told, GetParam().starts_with("tcp")) << "only a full socket needs the poller";
  EXPECT_TRUE(worked || !other.told);
  near.poller.remove(bell.descriptor());
}

INSTANTIATE_TEST_SUITE_P(Rails, AnyRail, testing::Values("self", "shm", "tcp4", "tcp6", "sim"),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Rails, RailWithAPeer, testing::Values("shm", "tcp4", "tcp6", "sim"),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Rails, RailThatSleeps, testing::Values("shm", "tcp4", "tcp6"), name_of);
INSTANTIATE_TEST_SUITE_P(Rdma, AnyRail, testing::ValuesIn(rdma_kinds()), name_of);
INSTANTIATE_TEST_SUITE_P(Rdma, RailWithAPeer, testing::ValuesIn(rdma_kinds()), name_of);
INSTANTIATE_TEST_SUITE_P(Rdma, RailThatSleeps, testing::ValuesIn(rdma_kinds()), name_of);

}  // namespace
}  // namespace polyrail::contract
