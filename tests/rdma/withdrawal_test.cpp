// Buffers that go back to their owners while reads of them, or into them, are held on their way.
#include "rdma/scene.h"

namespace polyrail::test::rdma {
namespace {

using testing::AnyOf;

FABRIC_SUITE(RdmaWithdrawal, each_rail);

// One loan, and more than a link lends at once.
constexpr std::array sizes{64 * kib, (sanitized ? 3 : 12) * mib};

void await_read(Port port) {
  await("a read", [&] { return controls().counters(port.device).read_bytes != 0; });
}

// A message whose first reads are on their way.
struct HeldMessage {
  HeldMessage(Scene& scene, std::size_t size) : source(pattern(size, 1)), target(size) {
    controls().hold_reads(scene.far_port());
    receive = scene.far().endpoint.receive(scene.far().peer, 99, target);
    send = scene.near().endpoint.send(scene.near().peer, 99, source);
    await_read(scene.far_port());
  }

  Buffer source;
  Buffer target;
  Request receive;
  Request send;
};

// Takes the completion, and releases the port. Returns once the buffer is its owner's again.
void regain(Side& side, Request request, Port held) {
  const Status status = side.outcome(request);
  EXPECT_THAT(status, AnyOf(Status::cancelled, Status::unfenced));
  if (status != Status::unfenced) return;
  controls().release(held);
  EXPECT_EQ(side.next().operation, Operation::quiet);
}

TEST_P(RdmaWithdrawal, NothingLandsInAReceiveThatWasCancelled) {
  run([](Scene& scene) {
    HeldMessage message(scene, lent);
    EXPECT_EQ(scene.far().endpoint.cancel(message.receive, {.force = true}), Status::ok);
    EXPECT_EQ(scene.far().outcome(message.receive), Status::cancelled);
    controls().release(scene.far_port());
    EXPECT_EQ(scene.near().outcome(message.send), Status::withdrawn);
    scene.move(lent);
    EXPECT_TRUE(blank(message.target));
  });
}

TEST_P(RdmaWithdrawal, NoReceiveSucceedsWithBytesFromAfterItsSendWasCancelled) {
  for (const std::size_t size : sizes) {
    run([&](Scene& scene) {
      HeldMessage message(scene, size);
      EXPECT_EQ(scene.near().endpoint.cancel(message.send, {.force = true}), Status::ok);
      regain(scene.near(), message.send, scene.far_port());
      fill(message.source, 2);
      controls().release(scene.far_port());
      const Status status = scene.far().outcome(message.receive);
      EXPECT_TRUE(status == Status::ok ? holds(message.target, 1) : status == Status::withdrawn)
          << to_string(status);
      scene.move(lent);
    });
  }
}

TEST_P(RdmaWithdrawal, NoReceiveSucceedsWithBytesFromAfterItsSenderClosed) {
  run([](Scene& scene) {
    HeldMessage message(scene, sizes[0]);
    EXPECT_EQ(scene.near().endpoint.close(0s).unfenced, 0U);
    fill(message.source, 2);
    controls().release(scene.far_port());
    EXPECT_NE(scene.far().outcome(message.receive), Status::ok);
    EXPECT_TRUE(blank(message.target));
  });
}

TEST_P(RdmaWithdrawal, NothingLandsInARegionThatWasRevoked) {
  run([](Scene& scene) {
    Side& near = scene.near();
    Buffer exposed(lent);
    const Buffer source = pattern(lent, 1);
    Region region = scene.far().context.expose(exposed, Access::write);
    controls().hold_reads(scene.far_port());
    const Request write =
        near.endpoint.write(source, near.endpoint.import(near.peer, region.key()), 0);
    await_read(scene.far_port());
    EXPECT_EQ(region.revoke(patience), Status::ok);
    controls().release(scene.far_port());
    EXPECT_EQ(near.outcome(write), Status::revoked);
    EXPECT_TRUE(blank(exposed));
  });
}

TEST_P(RdmaWithdrawal, NoReadSucceedsWithBytesFromAfterItsRegionWasRevoked) {
  for (const std::size_t size : sizes) {
    run([&](Scene& scene) {
      Side& near = scene.near();
      Buffer exposed = pattern(size, 1);
      Buffer target(size);
      Region region = scene.far().context.expose(exposed, Access::read);
      controls().hold_reads(scene.near_port());
      const Request read =
          near.endpoint.read(target, near.endpoint.import(near.peer, region.key()), 0);
      await_read(scene.near_port());
      if (region.revoke(a_while) != Status::ok) {
        controls().release(scene.near_port());
        EXPECT_EQ(region.revoke(patience), Status::ok);
      }
      fill(exposed, 2);
      controls().release(scene.near_port());
      const Status status = near.outcome(read);
      EXPECT_TRUE(status == Status::ok ? holds(target, 1) : status == Status::revoked)
          << to_string(status);
    });
  }
}

TEST_P(RdmaWithdrawal, TheKeyToARegionGoesWithItsRevocation) {
  run([](Scene& scene) {
    Side& near = scene.near();
    Buffer exposed = pattern(lent, 1);
    Buffer target(lent);
    const auto regions = [&] { return controls().held(scene.far_port().device).regions; };
    const std::size_t before = regions();
    Region region = scene.far().context.expose(exposed, Access::read);
    const Remote remote = near.endpoint.import(near.peer, region.key());
    ASSERT_EQ(near.outcome(near.endpoint.read(target, remote, 0)), Status::ok);
    EXPECT_EQ(regions(), before + 1);
    ASSERT_EQ(region.revoke(patience), Status::ok);
    EXPECT_EQ(regions(), before);
  });
}

TEST_P(RdmaWithdrawal, NoWriteLandsWithBytesFromAfterItWasCancelled) {
  run([](Scene& scene) {
    Side& near = scene.near();
    Buffer exposed(sizes[0]);
    Buffer source = pattern(sizes[0], 1);
    const Region region = scene.far().context.expose(exposed, Access::write, {.counted = true});
    controls().hold_reads(scene.far_port());
    const Request write =
        near.endpoint.write(source, near.endpoint.import(near.peer, region.key()), 0);
    await_read(scene.far_port());
    EXPECT_EQ(near.endpoint.cancel(write, {.force = true}), Status::ok);
    regain(near, write, scene.far_port());
    fill(source, 2);
    controls().release(scene.far_port());
    scene.move(lent);
    EXPECT_TRUE(blank(exposed) || holds(exposed, 1));
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
