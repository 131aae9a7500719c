// The cache of peers' GPU memory, on mappings that only note when they close.
#include "device/handle_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

namespace polyrail::device {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::uint64_t megabyte = 1U << 20U;

class HandleCacheTest : public testing::Test {
 protected:
  struct Noted final : Mapping {
    Noted(std::multiset<std::uint64_t>& given, std::uint64_t identity) : open(given) {
      address = *open.insert(identity);
    }
    ~Noted() override { open.erase(open.find(address)); }

    std::multiset<std::uint64_t>& open;
  };

  // Lengths and places are in megabytes.
  static HandleCache::Name name(std::uint64_t identity, std::uint64_t at, std::uint64_t length = 1,
                                std::uint8_t kind = wire::rail_key::gpu_handle) {
    return {.owner = 1,
            .allocation = {
                .kind = kind, .base = at * megabyte, .length = length * megabyte, .key = identity}};
  }

  Hold use(HandleCache& cache, const HandleCache::Name& wanted) {
    if (Hold hit = cache.find(wanted)) return hit;
    cache.prepare(wanted);
    return cache.add(wanted, std::make_unique<Noted>(open_, wanted.allocation.key));
  }

  std::multiset<std::uint64_t> open_;  // by identity
};

TEST_F(HandleCacheTest, EvictsTheLeastRecentlyUsed) {
  HandleCache cache(2);
  for (const std::uint64_t which : {1, 2, 1, 3}) use(cache, name(which, which));
  EXPECT_THAT(open_, ElementsAre(1, 3));
  const CacheInfo info = cache.describe();
  EXPECT_EQ(info.hits, 1U);
  EXPECT_EQ(info.misses, 3U);
  EXPECT_EQ(info.evictions, 1U);
  EXPECT_EQ(info.peak_entries, 2U);
}

TEST_F(HandleCacheTest, ExceedsItsBoundOnlyWhileAllAreInUse) {
  HandleCache cache(1);
  Hold first = use(cache, name(1, 1));
  const Hold second = use(cache, name(2, 2));
  EXPECT_FALSE(cache.evict_idle());
  EXPECT_THAT(open_, ElementsAre(1, 2));
  first.reset();
  EXPECT_THAT(open_, ElementsAre(2));
}

TEST_F(HandleCacheTest, TurnedOffItClosesEachWithItsTransfer) {
  HandleCache cache(0);
  Hold first = use(cache, name(1, 1));
  Hold second = use(cache, name(1, 1));
  EXPECT_THAT(open_, ElementsAre(1, 1));
  first.reset();
  second.reset();
  EXPECT_THAT(open_, IsEmpty());
  EXPECT_EQ(cache.describe().hits, 0U);
}

TEST_F(HandleCacheTest, AHitNeedsTheSameOwnerDeviceAndIdentity) {
  HandleCache cache(8);
  use(cache, name(1, 1));
  HandleCache::Name other_owner = name(1, 1);
  other_owner.owner = 2;
  HandleCache::Name other_device = name(1, 1);
  other_device.device = 1;
  for (const auto& other : {other_owner, other_device, name(2, 1)}) EXPECT_FALSE(cache.find(other));
  EXPECT_TRUE(cache.find(name(1, 1)));
}

// The driver may refuse to open the new one until then.
TEST_F(HandleCacheTest, ClosesWhatANewAllocationOverlapsBeforeThatIsOpened) {
  HandleCache cache(8);
  for (const std::uint64_t which : {1, 2, 3, 4}) use(cache, name(which, 2 * which, 2));
  cache.prepare(name(9, 5, 3));
  EXPECT_THAT(open_, ElementsAre(1, 4));
  EXPECT_EQ(cache.describe().invalidations, 2U);
}

TEST_F(HandleCacheTest, KeepsRunsOfPiecesThatOnlyOverlap) {
  constexpr std::uint8_t run = wire::rail_key::gpu_descriptors;
  HandleCache cache(8);
  use(cache, name(1, 2, 4, run));
  use(cache, name(2, 4, 4, run));
  use(cache, name(3, 2, 4, run));
  EXPECT_THAT(open_, ElementsAre(2, 3));
}

TEST_F(HandleCacheTest, AForgottenOneLastsUntilItsTransferEnds) {
  HandleCache cache(8);
  Hold held = use(cache, name(1, 1));
  use(cache, name(2, 2));
  use(cache, name(3, 3));
  cache.forget(1, name(2, 2).allocation);
  EXPECT_THAT(open_, ElementsAre(1, 3));
  cache.forget(1);
  EXPECT_THAT(open_, ElementsAre(1));
  EXPECT_FALSE(cache.find(name(1, 1)));
  held.reset();
  EXPECT_THAT(open_, IsEmpty());
}

TEST_F(HandleCacheTest, AMappingExpiresOnceItHasBeenIdleUnlessARegionHasIt) {
  constexpr Duration life = HandleCache::idle_life;
  HandleCache cache(10);
  HandleCache::Name exposed = name(1, 1);
  use(cache, exposed);
  exposed.exposed = true;
  use(cache, exposed);
  use(cache, name(2, 2));
  use(cache, name(3, 3));
  Hold held = use(cache, name(4, 4));
  EXPECT_TRUE(cache.expire(1, life));
  use(cache, name(3, 3));
  EXPECT_TRUE(cache.expire(1, 2 * life));
  EXPECT_THAT(open_, ElementsAre(1, 3, 4));
  held.reset();
  EXPECT_TRUE(cache.expire(1, 3 * life));
  EXPECT_THAT(open_, ElementsAre(1, 4));
  EXPECT_FALSE(cache.expire(1, 4 * life));
  EXPECT_THAT(open_, ElementsAre(1));
}

TEST_F(HandleCacheTest, IdleBytesAreBoundedButForRegionsAndTheLatest) {
  constexpr std::uint64_t half = HandleCache::most_idle_bytes / 2 / megabyte;
  HandleCache cache(10);
  HandleCache::Name exposed = name(1, 0, 4 * half);
  exposed.exposed = true;
  use(cache, exposed);
  for (const std::uint64_t which : {4, 5, 4, 6}) use(cache, name(which, which * half, half));
  EXPECT_THAT(open_, ElementsAre(1, 4, 6));
  use(cache, name(7, 7 * half, 3 * half));
  EXPECT_THAT(open_, ElementsAre(1, 7));
}

}  // namespace
}  // namespace polyrail::device
