// The send ring in a NIC's own memory.
#include "rdma/scene.h"

namespace polyrail::test::rdma {
namespace {

// Too long to go inline, and short enough for the ring.
constexpr std::size_t middling = 700;

RailTraffic ring_of(Scene& scene) { return scene.near().traffic(scene.rail()); }

TEST(DeviceRing, CarriesMiddlingMessagesAndCountsAsTheDeviceDoes) {
  on_model([] {
    Scene scene(Plan{.config = {.verbs_device_memory = 3001}});
    EXPECT_EQ(ring_of(scene.connect()).device_ring_size, 3008U);
    EXPECT_EQ(controls().held(0).device_memory, 3008U);
    const RailTraffic before = ring_of(scene);
    scene.move(8);
    scene.move(4 * kib);
    EXPECT_EQ(ring_of(scene).device_ring_packets, before.device_ring_packets);
    for (std::size_t i = 0; i < 50; ++i) scene.move(middling + i);
    const RailTraffic after = ring_of(scene);
    EXPECT_GE(after.device_ring_packets + after.device_ring_full, before.device_ring_packets + 50);
    EXPECT_EQ(after.device_ring_packets, scene.near_counters().device_memory_sends);
    EXPECT_GT(after.device_ring_bytes, 25 * middling);
  });
}

TEST(DeviceRing, OverflowsToHostMemoryAndSpoilsNothingThatWaits) {
  on_model([] {
    Scene scene(Plan{.config = {.verbs_device_memory = 4 * kib}});
    scene.connect();
    controls().hold(scene.near_port());
    for (std::uint64_t tag = 100; tag < 120; ++tag) scene.near().send(tag, middling);
    EXPECT_GE(ring_of(scene).device_ring_full, 15U);
    controls().release(scene.near_port());
    for (std::uint64_t tag = 100; tag < 120; ++tag) scene.far().receive(tag, middling);
    const std::uint64_t before = ring_of(scene).device_ring_packets;
    await("room in the ring", [&] {
      scene.move(middling);
      return ring_of(scene).device_ring_packets > before;
    });
  });
}

TEST(DeviceRing, IsDoneWithoutIfItIsOffAbsentOrRefused) {
  const auto expect_none = [](const Plan& plan, const char* failing = nullptr) {
    on_model([&] {
      if (failing != nullptr) controls().fail_call(failing, ENOMEM);
      Scene scene(plan);
      scene.connect().move(middling);
      EXPECT_EQ(ring_of(scene).device_ring_size, 0U);
      EXPECT_EQ(scene.near_counters().device_memory_sends, 0U);
      EXPECT_EQ(controls().held(0).device_memory, 0U);
      EXPECT_EQ(controls().stop_failing() != 0, failing != nullptr);
    });
  };
  expect_none({.config = {.verbs_device_memory = 0}});
  expect_none({.device = {.device_memory = 0}});
  expect_none({.device = {.device_memory_taken = 127 * kib}});
  expect_none({}, "ibv_reg_dm_mr");
}

TEST(DeviceRing, IsPassedOverIfACopyToItFails) {
  on_model([] {
    Scene scene(Plan{});
    scene.connect();
    controls().fail_call("ibv_memcpy_to_dm", EFAULT);
    for (int i = 0; i < 30; ++i) scene.move(middling);
    EXPECT_GE(controls().stop_failing(), 30U);
    EXPECT_EQ(ring_of(scene).device_ring_full, 0U);
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
