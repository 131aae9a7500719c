// The cache of peers' handles: when it hits, when it must not, and when it lets go.
#include <gmock/gmock.h>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

// A real driver packs smaller allocations into one block.
constexpr std::size_t whole = 2 * mib;

Bytes allocation_at(Other& other, std::uint64_t seed, std::size_t size = whole) {
  return other([=](Party&) { return gpu().allocation(size, seed); });
}

// Hits, misses, evictions and stale entries.
std::array<std::uint64_t, 4> counters(const Party& party) {
  const CacheInfo cache = handle_cache(party.context);
  return {cache.hits, cache.misses, cache.evictions, cache.invalidations};
}

// The model confirms what the library says.
void await_open(const Context& context, std::size_t count) {
  await(("the open handles to number " + std::to_string(count)).c_str(), [&] {
    if (handle_cache(context).entries.size() != count) return false;
    if (!on_model()) return true;
    const cuda::Held held = cuda::controls().held();
    return count == 0 ? held.ipc_mappings + held.imported_blocks == 0 : held.ipc_mappings <= count;
  });
}

Cast with_handles(std::uint64_t count) {
  Cast cast = cast_for(Via::ipc);
  cast.config.cuda_handles = count;
  return cast;
}

void with_two_senders(const std::function<void(Party&, std::span<Other>)>& body) {
  Cast cast = cast_for(Via::ipc);
  cast.others = 2;
  isolated([&] { play(cast, body); });
}

TEST(GpuCache, AnAllocationIsOpenedOnceForAllItsParts) {
  stage([](Party& me, Other& other) {
    const Bytes theirs = allocation_at(other, 0);
    for (std::uint64_t i = 1; i <= 5; ++i) {
      const Bytes part = theirs.subspan(i * 100'001, medium);
      fill_at(other, part, i);
      expect_taken(me, other, part, i);
    }
    EXPECT_THAT(counters(me), ElementsAre(4, 1, 0, 0));
    const CacheInfo cache = handle_cache(me.context);
    EXPECT_TRUE(cache.enabled);
    EXPECT_EQ(cache.peak_entries, 1U);
    ASSERT_EQ(cache.entries.size(), 1U);
    EXPECT_EQ(cache.entries[0].address, address_of(theirs));
    EXPECT_EQ(cache.entries[0].bytes, whole);
    EXPECT_EQ(cache.entries[0].users, 0U);
    if (on_model()) {
      EXPECT_EQ(cuda::controls().calls("cuIpcOpenMemHandle_v2"), 1U);
    }
  });
}

TEST(GpuCache, ANewAllocationAtAFreedAddressIsOpenedAfresh) {
  stage([](Party& me, Other& other) {
    const std::byte* last = nullptr;
    std::uint64_t reuses = 0;
    for (std::uint64_t seed = 1; seed <= 4; ++seed) {
      const Bytes theirs = allocation_at(other, seed);
      if (std::exchange(last, theirs.data()) == theirs.data()) ++reuses;
      expect_taken(me, other, theirs, seed);
      free_at(other, theirs);
    }
    if (reuses != 3) throw Skip{"the driver did not give the address out again"};
    EXPECT_THAT(counters(me), ElementsAre(0, 4, 0, 3));
    await_open(me.context, 1);
  });
}

TEST(GpuCache, ANewAllocationMayOverlapOldOnesInAnyWay) {
  stage([](Party& me, Other& other) {
    std::uint64_t seed = 0;
    for (const std::vector<std::size_t>& sizes :
         {std::vector<std::size_t>{1, 1, 1}, {3}, {1, 2}, {2, 1}}) {
      std::vector<Bytes> theirs;
      for (const std::size_t size : sizes) theirs.push_back(allocation_at(other, 0, size * whole));
      // The last first, since its address was in the middle of an old one.
      for (auto each = theirs.rbegin(); each != theirs.rend(); ++each) {
        fill_at(other, each->last(medium), ++seed);
        expect_taken(me, other, each->last(medium), seed);
      }
      for (const Bytes each : theirs) free_at(other, each);
    }
    EXPECT_EQ(bytes_over_ipc(me), seed * medium);
  });
}

TEST(GpuCache, ARegionThatReusesAnIdAndAnAddressIsNotTheOldOne) {
  stage([](Party& me, Other& other) {
    const Remote remote = me.endpoint.import(other.peer, 77);
    for (const Place place : {Place::device, Place::device, Place::segments, Place::segments}) {
      const Bytes ours = gpu().patterned(Place::device, medium, 1);
      const Target target = expose_at(other, buffer_at(other, place, medium), {.id = 77});
      EXPECT_EQ(me.outcome(me.endpoint.write(ours, remote, 0)), Status::ok);
      EXPECT_TRUE(holds_at(other, target.bytes, 1));
      other.revoke(target);
      free_at(other, target.bytes);
    }
    EXPECT_EQ(bytes_over_ipc(me), 4 * medium);
  });
}

TEST(GpuCache, ABlockThatWasReplacedInTheMiddleOfABufferIsNoticed) {
  stage([](Party& me, Other& other) {
    const Bytes theirs = patterned_at(other, Place::segments, 7 * mib, 1);
    expect_taken(me, other, theirs, 1);
    expect_taken(me, other, theirs, 1);
    EXPECT_EQ(handle_cache(me.context).hits, 1U);
    other([=](Party&) { gpu().replace_block(theirs, theirs.size() / 2); });
    fill_at(other, theirs, 2);
    expect_taken(me, other, theirs, 2);
    EXPECT_EQ(handle_cache(me.context).invalidations, 1U);
    EXPECT_EQ(bytes_over_ipc(me), 3 * theirs.size());
  });
}

TEST(GpuCache, AnyStretchOfVirtualMemoryMayFollowAnyOther) {
  stage([](Party& me, Other& other) {
    const Bytes theirs = buffer_at(other, Place::segments, 7 * mib);
    std::uint64_t seed = 0;
    std::size_t total = 0;
    for (const auto& [start, size] : {std::pair{3 * mib, medium},
                                      {0, 4 * mib},
                                      {2 * mib, 5 * mib},
                                      {mib - 5, medium},
                                      {0, 7 * mib}}) {
      fill_at(other, theirs.subspan(start, size), ++seed);
      expect_taken(me, other, theirs.subspan(start, size), seed);
      total += size;
    }
    EXPECT_EQ(bytes_over_ipc(me), total);
  });
}

// Both have the same address and the same buffer id, and the second gets the first one's index.
TEST(GpuCache, ARestartedSenderIsNotTakenForItsFormerSelf) {
  with_two_senders([](Party& me, std::span<Other> senders) {
    const std::array theirs{allocation_at(senders[0], 1), allocation_at(senders[1], 2)};
    if (on_model()) {
      ASSERT_EQ(theirs[0].data(), theirs[1].data());
    }
    const Address restarted = me.endpoint.peer_info(senders[1].peer).address;
    me.endpoint.remove_peer(senders[1].peer);
    expect_taken(me, senders[0], theirs[0], 1);
    senders[0].process->kill();
    me.endpoint.remove_peer(senders[0].peer);
    senders[1].peer = me.endpoint.add_peer(restarted);
    expect_taken(me, senders[1], theirs[1], 2);
    EXPECT_EQ(handle_cache(me.context).hits, 0U);
    await_open(me.context, 1);
  });
}

TEST(GpuCache, TwoSendersWithOneAddressEachHaveTheirEntry) {
  with_two_senders([](Party& me, std::span<Other> senders) {
    const std::array theirs{allocation_at(senders[0], 0), allocation_at(senders[1], 1)};
    for (const std::size_t i : {0, 1, 0, 1}) expect_taken(me, senders[i], theirs[i], i);
    EXPECT_THAT(counters(me), ElementsAre(2, 2, 0, 0));
  });
}

TEST(GpuCache, TheLeastRecentlyUsedGoesFirst) {
  stage(with_handles(2), [](Party& me, Other& other) {
    const std::array theirs{allocation_at(other, 0), allocation_at(other, 1),
                            allocation_at(other, 2)};
    for (const std::size_t i : {0, 1, 0, 2, 0}) expect_taken(me, other, theirs[i].first(medium), i);
    EXPECT_THAT(counters(me), ElementsAre(2, 3, 1, 0));
    await_open(me.context, 2);
    EXPECT_THAT(handle_cache(me.context).entries,
                UnorderedElementsAre(testing::Field(&CacheEntry::address, address_of(theirs[0])),
                                     testing::Field(&CacheEntry::address, address_of(theirs[2]))));
  });
}

// The model ends the process if a handle closes under a copy.
TEST(GpuCache, MoreTransfersThanEntriesMayBeUnderWay) {
  stage(with_handles(2), [](Party& me, Other& other) {
    constexpr std::size_t count = 6;
    std::vector<Target> targets;
    for (std::size_t i = 0; i < count; ++i) {
      const Place place = i % 3 == 0 ? Place::segments : Place::device;
      targets.push_back(expose_at(other, patterned_at(other, place, medium, i)));
    }
    std::vector<Bytes> ours;
    for (std::size_t i = 0; i < 8 * count; ++i) ours.push_back(gpu().buffer(Place::device, medium));
    if (on_model()) pause_devices();
    std::vector<Request> requests;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const Target& target = targets[i % count];
      if (i / count % 2 == 0) {
        requests.push_back(me.endpoint.read(ours[i], target.remote, 0));
      } else {
        requests.push_back(me.endpoint.receive(me.peer, i, ours[i]));
        other([=](Party& it) { EXPECT_TRUE(it.endpoint.send(it.peer, i, target.bytes)); });
      }
    }
    for (std::size_t i = 0; i < ours.size(); ++i) {
      EXPECT_EQ(me.outcome(requests[i]), Status::ok);
      EXPECT_TRUE(gpu().holds(ours[i], i % count)) << "transfer " << i;
    }
    EXPECT_EQ(bytes_over_ipc(me), ours.size() * medium);
    EXPECT_GE(handle_cache(me.context).evictions, count - 2);
    await_open(me.context, 2);
  });
}

TEST(GpuCache, TurnedOffItClosesEachHandleWithItsTransfer) {
  Cast all_caches_off = cast_for(Via::ipc);
  all_caches_off.config.cache = CacheMode::off;
  for (const Cast& cast : {with_handles(0), all_caches_off}) {
    stage(cast, [](Party& me, Other& other) {
      const Bytes ours = gpu().buffer(Place::device, medium);
      for (const Place place : {Place::device, Place::segments}) {
        const Target target = expose_at(other, patterned_at(other, place, medium, 1));
        for (int i = 0; i < 2; ++i) {
          expect_taken(me, other, target.bytes, 1);
          EXPECT_EQ(me.outcome(me.endpoint.read(ours, target.remote, 0)), Status::ok);
          EXPECT_TRUE(handle_cache(me.context).entries.empty());
          await_open(me.context, 0);
        }
      }
      EXPECT_FALSE(handle_cache(me.context).enabled);
      EXPECT_EQ(handle_cache(me.context).hits, 0U);
      EXPECT_EQ(handle_cache(me.context).misses, 8U);
      EXPECT_EQ(bytes_over_ipc(me), 8 * medium);
    });
  }
}

// The importer makes no call meanwhile, since until it lets go the owner's memory stays taken.
TEST(GpuCache, HandlesCloseWhenTheirOwnerOrWeAreDone) {
  using Ending = void (*)(Party& me, Other& other, const std::array<Target, 2>& targets);
  const std::map<std::string, Ending> endings{
      {"revocation",
       [](Party&, Other& other, const auto& targets) {
         for (const Target& target : targets) other.revoke(target);
       }},
      {"death", [](Party&, Other& other, const auto&) { other.process->kill(); }},
      {"its close",
       [](Party&, Other& other, const auto&) { other([](Party& it) { it.endpoint.close(1s); }); }},
      {"removal", [](Party& me, Other&, const auto&) { me.endpoint.remove_peer(me.peer); }},
      {"our close", [](Party& me, Other&, const auto&) { me.endpoint.close(1s); }}};
  for (const auto& ending : endings) {
    SCOPED_TRACE(ending.first);
    stage([&](Party& me, Other& other) {
      const Bytes ours = gpu().buffer(Place::device, medium);
      const std::array targets{expose_at(other, buffer_at(other, Place::device, medium)),
                               expose_at(other, buffer_at(other, Place::segments, medium))};
      for (const Target& target : targets) {
        EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, 0)), Status::ok);
      }
      await_open(me.context, 2);
      ending.second(me, other, targets);
      await_open(me.context, 0);
    });
  }
}

// We make no call once the messages are here.
TEST(GpuCache, MemoryThatWasSentAndFreedGoesBackToItsOwner) {
  stage([](Party& me, Other& other) {
    cuda::controls();
    const Target target = expose_at(other, allocation_at(other, 1));
    const Bytes ours = gpu().buffer(Place::device, medium);
    EXPECT_EQ(me.outcome(me.endpoint.read(ours, target.remote, 0)), Status::ok);
    for (const bool beside_region : {true, false}) {
      const std::array sent{patterned_at(other, Place::device, medium, 1),
                            patterned_at(other, Place::segments, medium, 1)};
      for (const Bytes theirs : sent) expect_taken(me, other, theirs, 1);
      for (const Bytes theirs : sent) free_at(other, theirs);
      other([](Party&) {
        const Current current(gpu().context());
        cuda::controls().limit_memory(2 * whole, SIZE_MAX);
        cuda::Pointer rest = 0;
        await("the memory to come back",
              [&] { return cuda::driver().allocate(&rest, whole) == cuda::Result::success; });
        cuda::must(cuda::driver().deallocate(rest));
        cuda::controls().limit_memory(SIZE_MAX, SIZE_MAX);
      });
      await_open(me.context, beside_region ? 1 : 0);
      if (beside_region) other.revoke(target);
    }
  });
}

}  // namespace
}  // namespace polyrail::test
