// What the kernel pins, and what it refuses to.
#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "guest/cables.h"
#include "support/inspect.h"
#include "support/pages.h"

namespace polyrail::test {
namespace {

// Not root, for whom the limit does not hold.
void become_nobody(rlim_t lockable) {
  constexpr uid_t nobody = 65534;
  const rlimit limit{.rlim_cur = lockable, .rlim_max = lockable};
  checked(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
  checked(setgid(nobody), "setgid");
  checked(setuid(nobody), "setuid");
  // As after exec. Otherwise /proc/self would stay root's.
  checked(prctl(PR_SET_DUMPABLE, 1), "prctl");
}

// A stale pin at either end would have the device read or write the pages that are gone.
void move_around_a_remap(HostSide& side, bool sending) {
  const std::string& rail = sending ? near_rails[0] : far_rails[0];
  const Pages pages(mib / page);
  const auto move = [&](std::uint64_t tag) {
    if (sending) fill(pages.all(), tag);
    EXPECT_EQ(side.outcome(sending ? side.endpoint.send(side.peer, tag, pages.all())
                                   : side.endpoint.receive(side.peer, tag, pages.all())),
              Status::ok);
    EXPECT_TRUE(holds(pages.all(), tag)) << "message " << tag;
    side.meet();
    for (const CacheInfo& cache : side.context.caches()) {
      if (cache.name == rail) return cache;
    }
    throw std::runtime_error("there is no cache for " + rail);
  };

  link_up(side, 1);
  const CacheInfo first = move(1);
  EXPECT_TRUE(first.enabled) << first.detail;
  const CacheInfo again = move(2);
  EXPECT_GT(again.hits, first.hits);
  EXPECT_EQ(again.misses, first.misses);

  checked(munmap(pages.all().data(), mib), "munmap");
  map_at(pages.all(), MAP_FIXED_NOREPLACE | MAP_PRIVATE | MAP_ANONYMOUS);
  const CacheInfo remapped = move(3);
  EXPECT_GT(remapped.invalidations, again.invalidations);
  EXPECT_GT(remapped.misses, again.misses);

  checked(madvise(pages.at(7).data(), page, MADV_DONTNEED), "madvise");
  EXPECT_GT(move(4).invalidations, remapped.invalidations);
  EXPECT_EQ(side.traffic(rail).bytes_direct, 4 * mib);
}

TEST(CachedBuffer, ThatIsRemappedIsPinnedAfresh) {
  across(
      {.prepare = [] { become_nobody(64 * mib); }},
      [](HostSide& side) { move_around_a_remap(side, true); },
      [](HostSide& side) { move_around_a_remap(side, false); });
}

// Linux's default since 5.16.
TEST(LockedMemory, OfEightMebibytesMeansCopiesAndOneWarning) {
  static constexpr std::size_t lockable = 8 * mib;
  static constexpr std::size_t size = lockable + 13;
  across(
      {.prepare = [] { become_nobody(lockable); }},
      [](HostSide& side) {
        link_up(side, 1);
        const CapturedLog log;
        for (const std::uint64_t tag : {1, 2}) side.send(tag, size);
        EXPECT_EQ(side.traffic(near_rails[0]).bytes_sent, 2 * size);
        EXPECT_EQ(side.traffic(near_rails[0]).bytes_direct, 0U);
        EXPECT_EQ(log.lines_with("warn"), 1U);
        EXPECT_THAT(log.text(), testing::HasSubstr("ulimit -l"));
        // What does fit is still read in place.
        side.send(3, 256 * kib);
        EXPECT_EQ(side.traffic(near_rails[0]).bytes_direct, 256 * kib);
      },
      [](HostSide& side) {
        link_up(side, 1);
        for (const std::uint64_t tag : {1, 2}) side.receive(tag, size);
        EXPECT_EQ(side.traffic(far_rails[0]).bytes_received, 2 * size);
        side.receive(3, 256 * kib);
      });
}

// Its default before that, which not even the rail's own buffers fit.
TEST(LockedMemory, OfSixtyFourKibibytesLeavesTheTrafficToTcp) {
  across(
      {.with_tcp = true, .prepare = [] { become_nobody(64 * kib); }},
      [](HostSide& side) {
        const CapturedLog log;
        side.send(1, mib);
        await("a warning", [&] { return log.lines_with("warn") != 0; });
        side.send(2, mib);
        EXPECT_EQ(side.traffic(loopback).bytes_sent, 2 * mib);
        EXPECT_EQ(side.traffic(near_rails[0]).bytes_sent, 0U);
        EXPECT_EQ(log.lines_with("warn"), 1U);
        EXPECT_THAT(log.text(), testing::HasSubstr("ulimit -l"));
      },
      [](HostSide& side) {
        for (const std::uint64_t tag : {1, 2}) side.receive(tag, mib);
      });
}

}  // namespace
}  // namespace polyrail::test
