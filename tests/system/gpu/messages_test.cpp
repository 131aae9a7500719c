// Messages with either side on the GPU, over every way.
#include <random>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

VIA_SUITE(GpuMessages, every_via);

TEST_P(GpuMessages, ArriveAtEverySizeFromInsideAnAllocation) {
  run([](Party& me, Other& other) {
    for (const Places places : either_side) {
      const Bytes ours = gpu().buffer(places.ours, large + 8);
      const Bytes theirs = buffer_at(other, places.theirs, large + 8);
      std::uint64_t seed = 0;
      for (const std::size_t size : {0UL, 1UL, 257UL, 16 * kib, (16 * kib) + 1, medium, large}) {
        SCOPED_TRACE(testing::PrintToString(places) + ", size " + std::to_string(size));
        const Bytes here = ours.last(size + (size % 7)).first(size);
        const Bytes there = theirs.subspan(size % 5, size);
        gpu().fill(here, ++seed);
        EXPECT_EQ(give(me, other, here, there), both_ok);
        EXPECT_TRUE(holds_at(other, there, seed));
        fill_at(other, there, ++seed);
        EXPECT_EQ(take(me, other, here, there), both_ok);
        EXPECT_TRUE(gpu().holds(here, seed));
      }
    }
  });
}

TEST_P(GpuMessages, CrossByIpcOnlyWhereThatIsSelected) {
  run([](Party& me, Other& other) {
    expect_taken(me, other, patterned_at(other, Place::device, large, 1), 1);
    EXPECT_EQ(me.traffic("cuda_ipc").bytes_received, is_direct() ? large : 0);
    EXPECT_EQ(me.traffic("shm").bytes_received, GetParam() == Via::shm ? large : 0);
    EXPECT_EQ(me.traffic("tcp:lo").bytes_received, GetParam() == Via::tcp ? large : 0);
    EXPECT_EQ(me.peer_traffic().fallbacks, 0U);
  });
}

TEST_P(GpuMessages, MayBeLargerThanTheMemoryThatStagesThem) {
  static constexpr std::size_t bound = 8 * mib;
  cast.config.cuda_staging = bound;
  run([](Party& me, Other& other) {
    const Bytes theirs = patterned_at(other, Place::device, (2 * bound) + large, 1);
    const Bytes ours = gpu().buffer(is_direct() ? Place::host : Place::device, theirs.size());
    EXPECT_EQ(take(me, other, ours, theirs), both_ok);
    EXPECT_TRUE(gpu().holds(ours, 1));
    if (!on_model()) return;
    EXPECT_LE(cuda::controls().held().pinned_bytes, bound);
    EXPECT_LE(other([](Party&) { return cuda::controls().held().pinned_bytes; }), bound);
  });
}

TEST_P(GpuMessages, MatchInTheOrderSentWhereverEachLives) {
  cast.config.cuda_staging = 8 * mib;
  cast.config.eager_credit = 64 * kib;
  run([](Party& me, Other& other) {
    std::minstd_rand random(1);
    const auto any_place = [&] { return random() % 3 == 0 ? Place::host : Place::device; };
    std::vector<std::pair<Bytes, Bytes>> pairs;
    for (std::uint64_t i = 0; i < 40; ++i) {
      const std::size_t size = 1 + (random() % (i % 2 == 0 ? 12 * kib : medium));
      const Bytes ours = gpu().patterned(any_place(), size, i);
      pairs.emplace_back(ours, buffer_at(other, any_place(), size));
    }
    std::vector<Request> sends;
    std::vector<Request> receives;
    for (const auto& pair : pairs) sends.push_back(me.endpoint.send(me.peer, 1, pair.first));
    for (const auto& pair : pairs) {
      receives.push_back(
          other([into = pair.second](Party& it) { return it.endpoint.receive(it.peer, 1, into); }));
    }
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      EXPECT_EQ(me.outcome(sends[i]), Status::ok);
      EXPECT_EQ(other([one = receives[i]](Party& it) { return it.outcome(one); }), Status::ok);
      EXPECT_TRUE(holds_at(other, pairs[i].second, i)) << "message " << i;
    }
  });
}

TEST_P(GpuMessages, AreCutAtTheEndOfASmallerBuffer) {
  run([](Party& me, Other& other) {
    for (const Places places : either_side) {
      for (const std::size_t size : {small, medium}) {
        const Bytes ours = gpu().buffer(places.ours, size - 9);
        EXPECT_EQ(take(me, other, ours, patterned_at(other, places.theirs, size, 1)),
                  (Ends{.received = Status::truncated}));
        EXPECT_TRUE(gpu().holds(ours, 1));
      }
    }
  });
}

TEST_P(GpuMessages, AreGatheredAndScatteredOverPartsOfEveryKind) {
  run([](Party& me, Other& other) {
    for (const std::size_t unit : {10UL, 30'001UL}) {
      const Buffer whole = pattern(6 * unit, 1);
      const std::array from{gpu().buffer(Place::device, unit), gpu().buffer(Place::host, 2 * unit),
                            gpu().buffer(Place::segments, 3 * unit)};
      std::size_t at = 0;
      for (const Bytes part : from) {
        gpu().put(part, ConstBytes(whole).subspan(at));
        at += part.size();
      }
      const std::array<ConstBytes, 3> sent{from[0], from[1], from[2]};
      const std::array into{buffer_at(other, Place::device, 2 * unit),
                            buffer_at(other, Place::device, 3 * unit),
                            buffer_at(other, Place::host, unit)};
      const auto expect_received = [&](Request send) {
        for (const Bytes part : into) fill_at(other, part, 2);
        EXPECT_EQ(other([=](Party& it) {
                    return it.outcome(it.endpoint.receive_parts(it.peer, 1, into));
                  }),
                  Status::ok);
        EXPECT_EQ(me.outcome(send), Status::ok);
        ConstBytes rest = whole;
        for (const Bytes part : into) {
          EXPECT_TRUE(equals_at(other, part, rest.first(part.size())));
          rest = rest.subspan(part.size());
        }
      };
      expect_received(me.endpoint.send_parts(me.peer, 1, sent));
      expect_received(me.endpoint.send(me.peer, 1, gpu().patterned(Place::device, 6 * unit, 1)));
    }
  });
}

TEST_P(GpuMessages, AnInjectedBufferIsFreeOnReturn) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, small, 1);
    ASSERT_EQ(me.endpoint.inject(me.peer, 1, ours), Status::ok);
    gpu().fill(ours, 2);
    other([](Party& it) { it.receive(1, small); });
  });
}

TEST_P(GpuMessages, CanBeClaimedOrDiscarded) {
  run([](Party& me, Other& other) {
    for (const std::size_t size : {small, medium}) {
      const Bytes theirs = patterned_at(other, Place::device, size, 1);
      const auto send = [=](Party& it) { return it.endpoint.send(it.peer, 1, theirs); };
      const std::array sends{other(send), other(send)};
      const Bytes ours = gpu().buffer(Place::device, size);
      EXPECT_EQ(me.endpoint.discard(me.arrival(1, {.claim = true}).claim), Status::ok);
      EXPECT_EQ(me.outcome(me.endpoint.receive(me.arrival(1, {.claim = true}).claim, ours)),
                Status::ok);
      EXPECT_TRUE(gpu().holds(ours, 1));
      for (const Request each : sends) {
        EXPECT_EQ(other([=](Party& it) { return it.outcome(each); }), Status::ok);
      }
    }
  });
}

TEST_P(GpuMessages, FillOneBufferInTurn) {
  run([](Party& me, Other& other) {
    constexpr std::array sizes{small, medium, small + 1};
    const Bytes ours = gpu().buffer(Place::device, medium + 300);
    ASSERT_TRUE(me.endpoint.receive_many(me.peer, 1, ours, 100));
    for (const std::size_t size : sizes) {
      other([=](Party& it) {
        const Bytes theirs = gpu().patterned(Place::device, size, size);
        EXPECT_TRUE(it.endpoint.send(it.peer, 1, theirs, {.silent = true}));
      });
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const Completion got = me.next();
      ASSERT_EQ(got.operation, Operation::receive);
      EXPECT_EQ(got.status, Status::ok);
      EXPECT_TRUE(gpu().holds({got.buffer, got.bytes}, got.bytes));
    }
    EXPECT_EQ(me.next().operation, Operation::release);
  });
}

TEST_P(GpuMessages, TakeEveryKindOfMemoryThatTheDriverHas) {
  run([](Party& me, Other& other) {
    for (const Place place : {Place::unshareable, Place::pooled, Place::managed, Place::pinned}) {
      expect_all_transfers_work(me, other, {.ours = place, .theirs = Place::device});
      expect_all_transfers_work(me, other, {.ours = Place::device, .theirs = place});
    }
  });
}

}  // namespace
}  // namespace polyrail::test
