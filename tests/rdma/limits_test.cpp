// Devices and kernels that refuse: registrations, queues, and any call during set-up.
#include "rdma/scene.h"
#include "support/inspect.h"
#include "support/sandbox.h"

namespace polyrail::test::rdma {
namespace {

using testing::HasSubstr;

FABRIC_SUITE(RdmaLimits, each_rail);

TEST_P(RdmaLimits, WhatCannotBeLockedIsCopiedWithOneWarningForEachSide) {
  on_model([&] {
    limit_locked_memory(8 * mib);  // so that there is a limit to tell of
    Scene scene(plan);
    scene.connect();
    const CapturedLog log;
    controls().limit_locked_memory(controls().held(0).locked_bytes + (64 * kib));
    for (int round = 0; round < 3; ++round) scene.move(lent);
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 0U);
    EXPECT_THAT(log.lines_with("cannot be pinned"), testing::AnyOf(1U, 2U));
    EXPECT_THAT(log.text(), HasSubstr("ulimit -l"));
    EXPECT_TRUE(scene.near().endpoint.path(scene.near().peer, Buffer(lent)).fallback);
  });
}

TEST_P(RdmaLimits, StrictModeFailsATransferThatCannotBePinned) {
  plan.config.strict = true;
  run([](Scene& scene) {
    controls().limit_locked_memory(controls().held(0).locked_bytes);
    Buffer target(lent);
    const auto [sent, received] = scene.pass(pattern(lent, 1), target);
    EXPECT_TRUE(sent == Status::slow_path || received == Status::slow_path);
    EXPECT_NE(received, Status::ok);
    scene.move(small);
  });
}

TEST_P(RdmaLimits, LinksWorkWithLittleLockedMemoryFromTheStart) {
  on_model([&] {
    controls().limit_locked_memory(512 * kib);
    Scene(plan).connect().under_traffic([](Mix&) {});
  });
}

TEST_P(RdmaLimits, IdleRegistrationsMakeRoomForNewOnes) {
  plan.device.max_regions = 12;
  run([](Scene& scene) {
    std::vector<Buffer> buffers(60, Buffer(200 * kib));
    for (std::size_t i = 0; i < buffers.size(); i += 2) {
      ASSERT_EQ(scene.pass(buffers[i], buffers[i + 1]), both_ok);
    }
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, 30 * 200 * kib);
  });
}

// The model objects to whatever is left open.
TEST_P(RdmaLimits, WhicheverCallFailsDuringSetUpTheMessageArrivesAndNothingLeaks) {
  std::vector<std::string> functions{
      "ibv_get_device_list", "ibv_open_device",         "ibv_alloc_pd",    "ibv_query_device",
      "ibv_query_port",      "ibv_create_comp_channel", "ibv_create_cq",   "ibv_reg_mr",
      "ibv_create_qp",       "ibv_modify_qp",           "ibv_query_gid_ex"};
  const std::vector<std::string> of_efa{"efadv_query_device", "ibv_create_ah", "efadv_query_ah",
                                        "ibv_post_recv", "ibv_wr_complete"};
  const std::vector<std::string> of_verbs{"ibv_create_srq", "ibv_post_srq_recv", "ibv_post_send"};
  for (const std::string& function : is_efa() ? of_efa : of_verbs) functions.push_back(function);
  plan.with_tcp = true;
  plan.config.log = LogLevel::off;
  isolated([&] {
    for (const std::string& function : functions) {
      for (const std::uint64_t after : {0, 1}) {
        SCOPED_TRACE(function + " after " + std::to_string(after));
        const FreshModel model;
        controls().fail_call(function, EIO, after);
        Scene scene(plan);
        scene.move(small);
        await("the call", [&] { return controls().calls(function) > after; });
        scene.move(100 * kib);
        EXPECT_NE(controls().stop_failing(), 0U);
      }
    }
  });
}

TEST_P(RdmaLimits, APeerThatNoQueuePairCanBeMadeForFailsWithTheReason) {
  near_config.emplace().peer_timeout = 200ms;
  on_model([&] {
    Scene scene(near_plan(), plan);
    controls().fail_call(is_efa() ? "ibv_create_ah" : "ibv_create_qp", ENOMEM);
    Side& near = scene.near();
    const Buffer source(lent);
    EXPECT_EQ(near.outcome(near.endpoint.send(near.peer, 99, source)), Status::peer_unreachable);
    EXPECT_THAT(near.endpoint.peer_info(near.peer).detail,
                HasSubstr(is_efa() ? "cannot make an address handle" : "cannot make a queue pair"));
  });
}

TEST(VerbsPorts, TheBestGidIsChosenAndUnusablePortsSayWhy) {
  using enum Gid;
  const std::vector<std::pair<PortSpec, std::string>> ports{
      {{.gids = {v1_ipv4, gap, v2_ipv6, gap, v2_ipv4, v2_link_local}}, "at index 4"},
      {{.gids = {v1_link_local, v2_link_local, v1_ipv4, v2_ipv6}}, "at index 3"},
      {{.gids = {v1_link_local, v1_ipv6, gap, v1_ipv4}}, "at index 3"},
      {{.gids = {gap}}, "no GID"},
      {{.up = false}, "not active"}};
  on_model([&] {
    Plan plan{.device = {.fabric = Fabric::roce, .ports = {}}};
    for (const auto& [port, words] : ports) plan.device.ports.push_back(port);
    std::vector<RailInfo> rows = open_host(plan).rails();
    std::erase_if(rows, [](const RailInfo& row) { return !row.name.starts_with("verbs"); });
    ASSERT_EQ(rows.size(), ports.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      EXPECT_THAT(rows[i].detail, HasSubstr(ports[i].second));
      EXPECT_EQ(rows[i].available, i < 3);
    }
  });
}

TEST(VerbsPorts, TheSecondPortsOfTwoDevicesMeetOverIpv6AtDifferentIndices) {
  const auto host = [](std::vector<Gid> gids) {
    return Plan{
        .device = {.fabric = Fabric::roce, .ports = {{.up = false}, {.gids = std::move(gids)}}}};
  };
  on_model([&] {
    Scene scene(host({Gid::v2_ipv6}), host({Gid::v1_ipv6, Gid::gap, Gid::v2_ipv6}));
    scene.move(lent);
    EXPECT_EQ(scene.far().traffic("verbs:mlx5_0/2").bytes_direct, lent);
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
