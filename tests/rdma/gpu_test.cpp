// GPU memory over RDMA, on the models of both kinds of device.
#include "system/gpu/gpu.h"

#include "rdma/scene.h"
#include "support/inspect.h"

namespace polyrail::test::rdma {
namespace {

FABRIC_SUITE(RdmaGpu, each_rail);

constexpr std::size_t size = (300 * kib) + 5;

void move_between(Scene& scene, Place from, Place to, std::size_t bytes = size) {
  SCOPED_TRACE(testing::PrintToString(from) + " to " + testing::PrintToString(to));
  const Bytes target = gpu().buffer(to, bytes);
  EXPECT_EQ(scene.pass(gpu().patterned(from, bytes, bytes), target), both_ok);
  EXPECT_TRUE(gpu().holds(target, bytes));
}

TEST_P(RdmaGpu, IsReadDirectlyThroughADmabuf) {
  run([](Scene& scene) {
    move_between(scene, Place::device, Place::device);
    move_between(scene, Place::host, Place::device);
    move_between(scene, Place::device, Place::host);
    move_between(scene, Place::segments, Place::segments);
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 4 * size);
    EXPECT_NE(scene.near_counters().dmabuf_registrations, 0U);
    EXPECT_NE(scene.far_counters().dmabuf_registrations, 0U);
    const Bytes source = gpu().buffer(Place::device, size);
    EXPECT_EQ(scene.near().endpoint.path(scene.near().peer, source).method, "rdma");
  });
}

TEST_P(RdmaGpu, EveryOtherKindAndSmallMessagesArrive) {
  run([](Scene& scene) {
    for (const Place place : {Place::pooled, Place::managed, Place::pinned, Place::unshareable}) {
      move_between(scene, place, place);
    }
    move_between(scene, Place::device, Place::device, small);
  });
}

TEST_P(RdmaGpu, AnAllocationAtAFreedOnesAddressIsRegisteredAnew) {
  run([](Scene& scene) {
    const std::byte* address = nullptr;
    for (std::uint64_t seed = 1; seed <= 3; ++seed) {
      const Bytes source = gpu().allocation(size, seed);
      EXPECT_TRUE(seed == 1 || source.data() == address);
      address = source.data();
      Buffer target(size);
      EXPECT_EQ(scene.pass(source, target), both_ok);
      EXPECT_TRUE(holds(target, seed));
      gpu().free(source);
    }
    EXPECT_EQ(scene.near_counters().dmabuf_registrations, 3U);
  });
}

TEST_P(RdmaGpu, IsStagedWithOneWarningWhereThereIsNoDmabuf) {
  plan.device.dmabuf = false;
  run([](Scene& scene) {
    const CapturedLog log;
    for (int round = 0; round < 3; ++round) move_between(scene, Place::device, Place::host);
    EXPECT_EQ(log.lines_with("GPU memory cannot be pinned"), 1U);
    move_between(scene, Place::host, Place::device);
    EXPECT_EQ(log.lines_with("GPU memory cannot be pinned"), 2U);
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 0U);
  });
}

// Each fill() is a copy by the device, which makes the pages migrate.
TEST_P(RdmaGpu, ManagedMemoryIsNeverPinnedAndThatIsNoFallBack) {
  plan.config.strict = true;
  run([](Scene& scene) {
    Endpoint& near = scene.near().endpoint;
    const Bytes ours = gpu().buffer(Place::managed, size);
    const Bytes theirs = gpu().buffer(Place::managed, size);
    const Region region =
        scene.far().context.expose(theirs, Access::read_write, {.memory = MemoryKind::host});
    const Remote remote = near.import(scene.near().peer, region.key());
    for (const std::uint64_t seed : {10, 20}) {
      gpu().fill(ours, seed);
      EXPECT_EQ(scene.pass(ours, theirs), both_ok);
      EXPECT_TRUE(holds(theirs, seed));
      gpu().fill(ours, seed + 1);
      EXPECT_EQ(near.wait(near.write(ours, remote, 0, {.memory = MemoryKind::host})).status,
                Status::ok);
      EXPECT_TRUE(holds(theirs, seed + 1));
      gpu().fill(theirs, seed + 2);
      EXPECT_EQ(near.wait(near.read(ours, remote, 0)).status, Status::ok);
      EXPECT_TRUE(holds(ours, seed + 2));
    }
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 0U);
    for (const Path& path :
         {near.path(scene.near().peer, ours), near.path(remote, Operation::write, size)}) {
      EXPECT_EQ(path.status, Status::ok);
      EXPECT_EQ(path.method, "chunks");
    }
    // The other side's memory may still be pinned.
    move_between(scene, Place::host, Place::managed);
    move_between(scene, Place::managed, Place::host);
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
