// What a peer's device could read of our memory, and memory that must not keep a pin.
#include <gmock/gmock.h>

#include <set>

#include "models/disk_file.h"
#include "rdma/scene.h"
#include "support/inspect.h"
#include "system/gpu/gpu.h"

namespace polyrail::test::rdma {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

FABRIC_SUITE(RdmaRights, each_rail);

constexpr std::size_t size = (200 * kib) + 5;

// An address without the bits that a pin hides, and a length.
using Stretch = std::pair<std::uint32_t, std::size_t>;

Stretch stretch_of(ConstBytes bytes) {
  return {static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(bytes.data())), bytes.size()};
}

std::vector<Stretch> readable_at(Port port) {
  std::vector<Stretch> all;
  for (const Readable& each : controls().readable(port.device))
    all.emplace_back(static_cast<std::uint32_t>(each.iova), each.length);
  return all;
}

// A region of the far host's, which the near one has imported.
struct Offered {
  Offered(Scene& scene, Bytes buffer, Access access, const RegionOptions& options = {})
      : near(scene.near()),
        region(scene.far().context.expose(buffer, access, options)),
        remote(near.endpoint.import(near.peer, region.key())) {}

  void write(std::size_t bytes, std::uint64_t seed) const {
    const Buffer source = pattern(bytes, seed);
    EXPECT_EQ(near.outcome(near.endpoint.write(source, remote, 0)), Status::ok);
  }
  [[nodiscard]] Buffer read(std::size_t bytes) const {
    Buffer target(bytes);
    EXPECT_EQ(near.outcome(near.endpoint.read(target, remote, 0)), Status::ok);
    return target;
  }

  HostSide& near;
  Region region;
  Remote remote;
};

// The thread sanitizer cannot see that the devices order us with the far service thread.
void take_far_turn(Scene& scene) { EXPECT_TRUE(scene.far().endpoint.poll({}).empty()); }

void expect_only_the_readable_region_until_revoked(Scene& scene, Bytes both) {
  Offered written(scene, both.first(size), Access::write);
  Offered read(scene, both.last(size), Access::read);
  written.write(size, 1);
  EXPECT_EQ(read.read(size).size(), size);
  EXPECT_THAT(readable_at(scene.far_port()), ElementsAre(stretch_of(both.last(size))));
  const std::size_t pins = controls().held(scene.far_port().device).regions;
  EXPECT_EQ(written.region.revoke(patience), Status::ok);
  EXPECT_EQ(read.region.revoke(patience), Status::ok);
  EXPECT_THAT(readable_at(scene.far_port()), IsEmpty());
  EXPECT_EQ(controls().held(scene.far_port().device).regions, pins - 2);
}

TEST_P(RdmaRights, OfNeighbouringRegionsOnlyTheReadableOneCanBeReadAndOnlyUntilItIsRevoked) {
  run([](Scene& scene) {
    Buffer host(2 * size);
    expect_only_the_readable_region_until_revoked(scene, host);
    expect_only_the_readable_region_until_revoked(scene, gpu().buffer(Place::device, 2 * size));
  });
}

TEST_P(RdmaRights, AMessageLeavesOnlyItsOwnBytesReadable) {
  run([](Scene& scene) {
    const Pages host(3 * size / page);
    Buffer target(size);
    const Bytes first = host.all().subspan(3, size);
    const Bytes second = host.all().subspan(3 + size, size);
    for (const Bytes source : {first, second}) EXPECT_EQ(scene.pass(source, target), both_ok);
    EXPECT_THAT(readable_at(Scene::near_port()),
                UnorderedElementsAre(stretch_of(first), stretch_of(second)));
    EXPECT_THAT(readable_at(scene.far_port()), IsEmpty());
  });
}

TEST_P(RdmaRights, AMessageFromAGpuLeavesTheRestOfItsAllocationUnreadable) {
  run([](Scene& scene) {
    const Bytes source = gpu().buffer(Place::device, 3 * size).subspan(size, size);
    Buffer target(size);
    EXPECT_EQ(scene.pass(source, target), both_ok);
    EXPECT_EQ(scene.near_counters().dmabuf_registrations, 1U);
    EXPECT_THAT(readable_at(Scene::near_port()), testing::Each(stretch_of(source)));
  });
}

// A message from the far end comes after its word that a loan is over.
void await_end_of_loans(Scene& scene) {
  scene.far().send(1, small);
  scene.near().receive(1, small);
}

TEST_P(RdmaRights, RevokingARegionEndsThePinsOfMessagesFromIt) {
  run([](Scene& scene) {
    Buffer host(size);
    Buffer target(size);
    for (const Bytes source : {Bytes(host), gpu().buffer(Place::device, size)}) {
      Region region = scene.near().context.expose(source, Access::write);
      EXPECT_EQ(scene.pass(source, target), both_ok);
      await_end_of_loans(scene);
      EXPECT_EQ(region.revoke(patience), Status::ok);
      EXPECT_THAT(readable_at(Scene::near_port()), IsEmpty());
    }
  });
}

TEST_P(RdmaRights, ExposingForWritingEndsThePinsOfEarlierMessages) {
  run([](Scene& scene) {
    Buffer host(size);
    Buffer target(size);
    for (const Bytes source : {Bytes(host), gpu().buffer(Place::device, size)}) {
      EXPECT_EQ(scene.pass(source, target), both_ok);
      await_end_of_loans(scene);
      const Region region = scene.near().context.expose(source, Access::write);
      EXPECT_THAT(readable_at(Scene::near_port()), IsEmpty());
    }
  });
}

TEST_P(RdmaRights, ARemappableRegionWithNoRightsLeavesNoPinOnceItIsRevoked) {
  run([](Scene& scene) {
    const Pages source(mib / page);
    Buffer target(mib);
    const Offered offered(scene, target, Access::write);
    HostSide& near = scene.near();
    Region region = near.context.expose(source.all(), Access::none, {.remappable = true});
    const std::array<std::uint32_t, 1> first{0};
    EXPECT_EQ(near.outcome(near.endpoint.write_pages(region, first, offered.remote, first,
                                                     {.page_bytes = mib})),
              Status::ok);
    EXPECT_THAT(readable_at(Scene::near_port()), ElementsAre(stretch_of(source.all())));
    EXPECT_EQ(region.revoke(patience), Status::ok);
    EXPECT_THAT(readable_at(Scene::near_port()), IsEmpty());
  });
}

TEST_P(RdmaRights, EachReadablePinLiesAtAnAddressOfItsOwn) {
  run([](Scene& scene) {
    std::vector<Buffer> buffers(4, Buffer(size));
    for (std::size_t i = 1; i < buffers.size(); ++i)
      EXPECT_EQ(scene.pass(buffers[i], buffers[0]), both_ok);
    std::set<std::uint64_t> displacements{0};
    for (const Readable& each : controls().readable(Scene::near_port().device))
      displacements.insert(each.iova - reinterpret_cast<std::uintptr_t>(each.host));
    EXPECT_EQ(displacements.size(), buffers.size());
  });
}

FABRIC_SUITE(RdmaPins, each_rail);

TEST_P(RdmaPins, GoAfterAnUnmappingWithNoFurtherCall) {
  run([](Scene& scene) {
    const Pages source(mib / page);
    Buffer target(mib);
    EXPECT_EQ(scene.pass(source.all(), target), both_ok);
    EXPECT_THAT(readable_at(Scene::near_port()), ElementsAre(stretch_of(source.all())));
    map_at(source.all());
    await("the pin to go", [] { return readable_at(Scene::near_port()).empty(); });
  });
}

TEST_P(RdmaPins, FollowReadOnlyMemoryThatIsMadeWritable) {
  plan.config.strict = true;
  run([](Scene& scene) {
    const Pages pages(mib / page);
    checked(mprotect(pages.all().data(), mib, PROT_READ), "mprotect");
    const Offered offered(scene, pages.all(), Access::read);
    EXPECT_TRUE(blank(offered.read(mib)));
    take_far_turn(scene);
    checked(mprotect(pages.all().data(), mib, PROT_READ | PROT_WRITE), "mprotect");
    fill(pages.all(), 1);
    take_far_turn(scene);
    EXPECT_TRUE(holds(offered.read(mib), 1));
    EXPECT_EQ(scene.near().traffic(scene.rail()).bytes_direct, 2 * mib);
  });
}

TEST_P(RdmaPins, FollowARemappableRegionAndOneWithAProtectedTail) {
  plan.config.strict = true;
  run([](Scene& scene) {
    for (const bool remappable : {false, true}) {
      const Pages pages((mib / page) + 1);
      const Bytes front = pages.all().first(mib);
      if (!remappable) checked(mprotect(front.data() + mib, page, PROT_NONE), "mprotect");
      const Offered offered(scene, pages.all(), Access::write, {.remappable = remappable});
      for (const std::uint64_t seed : {1, 2}) {
        offered.write(mib, seed);
        take_far_turn(scene);
        EXPECT_TRUE(holds(front, seed));
        if (remappable) map_at(front);
        take_far_turn(scene);
      }
    }
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 4 * mib);
  });
}

TEST_P(RdmaPins, FollowARemappableRegionOnAGpu) {
  plan.config.strict = true;
  run([](Scene& scene) {
    const Bytes memory = gpu().buffer(Place::segments, 5 * mib);
    const Offered offered(scene, memory, Access::write, {.remappable = true});
    for (const std::uint64_t seed : {1, 2}) {
      offered.write(memory.size(), seed);
      take_far_turn(scene);
      EXPECT_TRUE(gpu().holds(memory, seed));
      gpu().replace_block(memory, memory.size() / 2);
      take_far_turn(scene);
    }
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 2 * memory.size());
  });
}

TEST_P(RdmaPins, LeaveOutBuffersThatAreTooLargeTogether) {
  plan.config.strict = true;
  run([](Scene& scene) {
    const std::size_t each = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) / 16 * page;
    constexpr std::size_t count = 14;
    void* const sparse = mmap(nullptr, count * each, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ASSERT_NE(sparse, MAP_FAILED);
    std::vector<Bytes> layers(count);
    for (std::size_t i = 0; i < count; ++i)
      layers[i] = {static_cast<std::byte*>(sparse) + (i * each), each};
    Buffer target(count * size);
    const Offered offered(scene, target, Access::write);
    HostSide& near = scene.near();
    // This stops the pinning at the second layer, so that a failure cannot exhaust the machine.
    checked(mprotect(layers[1].last(page).data(), page, PROT_NONE), "mprotect");
    Region region = near.context.expose(layers, Access::none);
    const std::array<std::uint32_t, 1> first{0};
    const PageLayout layout{.page_bytes = size, .layers = count, .remote = {.layer_stride = size}};
    EXPECT_EQ(near.outcome(near.endpoint.write_pages(region, first, offered.remote, first, layout)),
              Status::ok);
    unsigned char resident = 0;
    checked(mincore(layers[0].last(page).data(), page, &resident), "mincore");
    EXPECT_EQ(resident & 1U, 0U);
    EXPECT_EQ(region.revoke(patience), Status::ok);
    EXPECT_THAT(readable_at(Scene::near_port()), IsEmpty());
    munmap(sparse, count * each);
  });
}

TEST_P(RdmaPins, NeverLetTheDeviceWriteToAFileOnDisk) {
  run([](Scene& scene) {
    const CapturedLog log;
    const DiskFile file(mib);
    const Offered offered(scene, file.all(), Access::write);
    offered.write(mib, 1);
    take_far_turn(scene);
    EXPECT_TRUE(holds(file.all(), 1));
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 0U);
    EXPECT_EQ(log.lines_with("file on disk"), 1U);
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
