// A region over several rails that pin: all of them hold it, or none does.
#include <gmock/gmock.h>
#include <polyrail/status.h>

#include "memory/region_table.h"
#include "unit/pinning/rig.h"

namespace polyrail::test {
namespace {

constexpr std::size_t rails = 3;
constexpr std::size_t buffers_in_all = 2;

struct ManyRails {
  explicit ManyRails(CacheMode mode)
      : pinning(with_cache([&](Settings& settings) { settings.cache = mode; }), Log(LogLevel::warn),
                std::array<memory::Registrar*, rails>{devices.data(), &devices[1], &devices[2]}) {}

  [[nodiscard]] std::size_t pins() const {
    return devices[0].pins() + devices[1].pins() + devices[2].pins();
  }
  std::shared_ptr<memory::Exposure> expose() {
    return table.expose(buffers, Access::read_write, {.id = 7});
  }

  const Pages pages{3};
  const std::array<Bytes, buffers_in_all> buffers{pages.at(0), pages.at(2)};
  std::array<FakeRegistrar, rails> devices;
  memory::Pinning pinning;
  memory::RegionTable table{pinning.caches()};
};

TEST(RegionOverRails, HasEachRailsBaseAndKeyUntilItIsQuiet) {
  ManyRails rig(CacheMode::off);
  const auto region = rig.expose();
  const wire::RegionKey key = wire::decode_key(region->key);
  ASSERT_EQ(key.places.size(), buffers_in_all);
  for (const wire::Place& place : key.places) {
    ASSERT_EQ(place.rails.size(), rails);
    for (std::size_t rail = 0; rail < rails; ++rail) {
      EXPECT_TRUE(place.rails[rail].covers(place.address, place.length));
      EXPECT_TRUE(rig.devices.at(rail).has(place.rails[rail].key));
    }
  }
  memory::Lease lease;
  ASSERT_TRUE(lease.take(*region));
  rig.table.revoke(region);
  EXPECT_FALSE(rig.table.quiet(*region));
  EXPECT_EQ(rig.pins(), rails * buffers_in_all);
  lease.reset();
  EXPECT_TRUE(rig.table.quiet(*region));
  EXPECT_EQ(rig.pins(), 0U);
}

TEST(RegionOverRails, IsUndoneEverywhereWhicheverRailRefuses) {
  for (const CacheMode mode : {CacheMode::off, CacheMode::on}) {
    for (std::size_t step = 0; step < rails * buffers_in_all; ++step) {
      SCOPED_TRACE("step " + std::to_string(step));
      ManyRails rig(mode);
      FakeRegistrar& refusing = rig.devices.at(step % rails);
      const os::Extent refused = os::Extent::of(rig.buffers.at(step / rails));
      refusing.stated.name = "stubborn";
      refusing.refusal = [&](os::Extent extent, Access) {
        return extent.contains(refused) ? EFAULT : 0;
      };
      EXPECT_THAT([&] { rig.expose(); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr("stubborn cannot pin")));
      EXPECT_EQ(rig.pins(), 0U);
      EXPECT_EQ(rig.table.find({.id = 7}).status, Status::unknown_region);

      refusing.refusal = nullptr;
      rig.expose();
      EXPECT_EQ(rig.table.find({.id = 7}).status, Status::ok);
    }
  }
}

}  // namespace
}  // namespace polyrail::test
