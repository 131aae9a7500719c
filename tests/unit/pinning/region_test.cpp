// A region's pins: when they are made, what they hold, and when they end.
#include <gmock/gmock.h>
#include <polyrail/status.h>

#include "memory/pin_safety.h"
#include "memory/region_table.h"
#include "models/disk_file.h"
#include "os/backing.h"
#include "rail/shm/knem_key.h"
#include "unit/pinning/rig.h"

namespace polyrail::test {
namespace {

namespace objection = memory::objection;

struct RegionRig : Rig {
  int refusal_to_hold(ConstBytes buffer, Access access) {
    int error = 0;
    const memory::Registration pin = cache.hold(buffer, access, error);
    EXPECT_EQ(device.pins(), error == 0 ? 1U : 0U);
    return error;
  }

  memory::RegionTable table{pinning.caches()};
};

TEST(RegionPins, AreExactAndLastFromFirstNeedUntilTheRegionIsQuiet) {
  RegionRig rig;
  const Pages pages(3);
  const std::array buffers{pages.at(2).subspan(5, 100), Bytes(), pages.at(0)};
  const auto region =
      rig.table.expose(buffers, Access::read_write, {.addressing = Addressing::address});
  EXPECT_EQ(rig.device.pins(), 0U);

  const memory::RegionDescriptor told(rail::shm::key_with_cookies(*region, rig.cache));
  EXPECT_EQ(rail::shm::digest_without_cookies(told), region->descriptor.key_digest);
  EXPECT_EQ(memory::RegionDescriptor(rail::shm::key_with_cookies(*region, rig.cache)).key_digest,
            told.key_digest);
  const std::vector<CacheEntry> entries = rig.cache.describe().entries;
  ASSERT_EQ(entries.size(), 2U);
  EXPECT_EQ(entries[1].address, pages.address(2) + 5);
  EXPECT_EQ(entries[1].bytes, 100U);
  const std::uint64_t cookie = told.key.places.at(0).rails.at(0).key;
  EXPECT_TRUE(rig.device.has(cookie));
  EXPECT_NE(rig.key(pages.at(0)), cookie);

  memory::Lease lease;
  ASSERT_TRUE(lease.take(*region));
  rig.table.revoke(region);
  EXPECT_FALSE(rig.table.tidy());
  EXPECT_EQ(rig.device.pins(), 3U);
  lease.reset();
  EXPECT_TRUE(rig.table.tidy());
  EXPECT_EQ(rig.device.pins(), 0U);
}

TEST(RegionPins, AreRefusedWhereTheyCouldGoStale) {
  RegionRig rig;
  const Pages pages(2);
  checked(mprotect(pages.at(1).data(), page, PROT_READ), "mprotect");
  EXPECT_EQ(rig.refusal_to_hold(pages.all(), Access::read), objection::read_only);

  const DiskFile file(page);
  EXPECT_EQ(rig.refusal_to_hold(file.all(), Access::write), objection::on_disk);
  EXPECT_EQ(rig.refusal_to_hold(file.all(), Access::read), objection::on_disk);

  map_at(pages.at(1), MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS);
  EXPECT_EQ(rig.refusal_to_hold(pages.all(), Access::read_write), 0);
  const Descriptor in_tmpfs(open("/dev/shm", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), "open");
  checked(ftruncate(in_tmpfs.get(), static_cast<off_t>(page)), "ftruncate");
  map_at(pages.at(1), MAP_FIXED | MAP_SHARED, in_tmpfs.get());
  EXPECT_EQ(rig.refusal_to_hold(pages.all(), Access::read_write), 0);
}

TEST(RegionPins, TouchNoPageOfABufferThatTheyRefuse) {
  RegionRig rig;
  const Pages pages(3);
  checked(mprotect(pages.at(2).data(), page, PROT_NONE), "mprotect");
  EXPECT_EQ(rig.refusal_to_hold(pages.all(), Access::read), objection::inaccessible);
  EXPECT_EQ(os::absent_bytes(os::Extent::of(pages.all())), 3 * page);

  // The device refuses too, so that a failure of this test cannot exhaust the machine.
  rig.device.refusal = [](os::Extent, Access) { return EPERM; };
  const std::size_t bytes = os::spare_memory() / 4 * 3;
  void* const sparse = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(sparse, MAP_FAILED);
  EXPECT_EQ(rig.refusal_to_hold({static_cast<std::byte*>(sparse), bytes}, Access::write),
            objection::untouched);
  munmap(sparse, bytes);
}

TEST(RegionPins, WeighTheUntouchedPagesOfAllBuffersTogether) {
  RegionRig rig;
  rig.device.refusal = [](os::Extent, Access) { return EPERM; };  // as above
  const std::size_t each = os::spare_memory() / 16 / page * page;
  constexpr std::size_t count = 14;
  void* const sparse = mmap(nullptr, count * each, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(sparse, MAP_FAILED);
  std::vector<Bytes> buffers(count);
  for (std::size_t i = 0; i < count; ++i)
    buffers[i] = {static_cast<std::byte*>(sparse) + (i * each), each};
  const auto region = rig.table.expose(buffers, Access::write, {});
  for (int lookup = 0; lookup < 3; ++lookup) {
    const memory::RegionDescriptor told(rail::shm::key_with_cookies(*region, rig.cache));
    for (const wire::Place& place : told.key.places)
      EXPECT_EQ(static_cast<int>(place.rails.at(0).key), objection::untouched);
  }

  std::vector<os::Extent> short_ones(count * each / (256 * page),
                                     os::Extent::of(buffers[0].first(256 * page)));
  EXPECT_EQ(memory::vet_untouched_pages(short_ones, Access::write), objection::untouched);
  short_ones.resize(2);
  EXPECT_EQ(memory::vet_untouched_pages(short_ones, Access::write), 0);
  munmap(sparse, count * each);
}

}  // namespace
}  // namespace polyrail::test
