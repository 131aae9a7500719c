// What the library says of its way with GPU memory, strict mode, and when it touches the driver.
#include <gmock/gmock.h>

#include "support/inspect.h"
#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

using testing::Each;

VIA_SUITE(GpuPaths, every_via);

TEST_P(GpuPaths, NameTheWayThatIsThenTaken) {
  cast.config.strict = true;  // staging that was chosen is no fall-back
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::device, large);
    const Target target = expose_at(other, buffer_at(other, Place::device, large));
    const char* const link = GetParam() == Via::tcp ? "tcp:lo" : "shm";
    for (const Path& path :
         {me.endpoint.path(me.peer, ours), me.endpoint.path(target.remote, Operation::write, large),
          me.endpoint.path(target.remote, Operation::read, large,
                           {.piece_bytes = 4096, .memory = MemoryKind::cuda})}) {
      EXPECT_EQ(path.status, Status::ok);
      EXPECT_EQ(path.rail, is_direct() ? "cuda_ipc" : link);
      EXPECT_EQ(path.method, is_direct() ? "ipc" : "staged");
      EXPECT_EQ(path.direct, is_direct());
      EXPECT_FALSE(path.fallback);
      EXPECT_EQ(path.reason.empty(), is_direct()) << path.reason;
    }
    EXPECT_EQ(me.endpoint.path(target.remote, Operation::write, large, {.memory = MemoryKind::host})
                  .method,
              "staged");
    EXPECT_EQ(me.endpoint.path(target.remote, Operation::atomic, 8).status, Status::unsupported);
    for (const Places places : either_side) expect_all_transfers_work(me, other, places);
    EXPECT_EQ(bytes_over_ipc(me) != 0, is_direct());
  });
}

// Cross-memory attach pins the pages that it copies, as KNEM does.
TEST(GpuManagedMemory, IsNeverCopiedByAPeerAndThatIsNoFallBack) {
  Cast cast = cast_for(Via::ipc);
  cast.config.strict = true;
  stage(cast, [](Party& me, Other& other) {
    expect_all_transfers_work(me, other, {Place::managed, Place::managed});
    const Bytes on_host = gpu().patterned(Place::host, large, 1);
    const Target target = expose_at(other, buffer_at(other, Place::managed, large));
    EXPECT_EQ(give(me, other, on_host, target.bytes), both_ok);
    EXPECT_EQ(take(me, other, on_host, target.bytes), both_ok);
    EXPECT_EQ(me.outcome(me.endpoint.write(on_host, target.remote, 0)), Status::ok);
    EXPECT_EQ(me.outcome(me.endpoint.atomic(target.remote, 0, AtomicOp::add, 1)), Status::ok);
    EXPECT_EQ(me.traffic("shm").bytes_direct, 0U);
    for (const Path& path : {me.endpoint.path(me.peer, gpu().buffer(Place::managed, large)),
                             me.endpoint.path(target.remote, Operation::read, large)}) {
      EXPECT_EQ(path.method, "chunks");
      EXPECT_THAT(path.reason, testing::HasSubstr("managed memory"));
    }
  });
}

// Memory that has no handle, and on the model a device that ours cannot reach.
std::vector<Bytes> out_of_reach(Other& other) {
  std::vector<Bytes> buffers{patterned_at(other, Place::pooled, medium, 1),
                             patterned_at(other, Place::unshareable, medium, 1)};
  if (on_model())
    buffers.push_back(patterned_at(other, Place::device, medium, 1, cuda::lone_device));
  return buffers;
}

TEST(GpuFallBack, IsReportedAndCountedAndNotLoggedAgain) {
  stage([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::device, medium);
    for (const Bytes theirs : out_of_reach(other)) {
      const Remote remote = expose_at(other, theirs).remote;
      const std::uint64_t before = me.peer_traffic().fallbacks;
      EXPECT_EQ(me.outcome(me.endpoint.read(ours, remote, 0)), Status::ok);
      const CapturedLog log;
      gpu().fill(ours, 2);
      EXPECT_EQ(me.outcome(me.endpoint.read(ours, remote, 0)), Status::ok);
      EXPECT_TRUE(gpu().holds(ours, 1));
      EXPECT_EQ(log.text(), "");
      EXPECT_EQ(me.peer_traffic().fallbacks, before + 2);
      const Path path = me.endpoint.path(remote, Operation::read, medium);
      EXPECT_EQ(path.method, "staged");
      EXPECT_TRUE(path.fallback);
      EXPECT_NE(path.reason, "");
    }
    const Bytes pooled = gpu().patterned(Place::pooled, medium, 3);
    EXPECT_TRUE(me.endpoint.path(me.peer, pooled).fallback);
    EXPECT_EQ(bytes_over_ipc(me), 0U);
  });
}

TEST(GpuFallBack, IsLoggedTheFirstTime) {
  stage([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::pooled, medium, 1);
    const Bytes theirs = buffer_at(other, Place::device, medium);
    const CapturedLog log;
    for (int i = 0; i < 3; ++i) EXPECT_EQ(give(me, other, ours, theirs), both_ok);
    EXPECT_EQ(log.lines_with("warn"), 1U);
  });
}

TEST(GpuFallBack, IsAnErrorInStrictMode) {
  Cast cast = cast_for(Via::ipc);
  cast.config.strict = true;
  stage(cast, [](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::device, medium);
    for (const Bytes theirs : out_of_reach(other)) {
      const Remote remote = expose_at(other, theirs).remote;
      EXPECT_EQ(me.outcome(me.endpoint.read(ours, remote, 0)), Status::slow_path);
      EXPECT_EQ(me.endpoint.path(remote, Operation::read, medium).status, Status::slow_path);
      const Ends ends = take(me, other, ours, theirs);
      EXPECT_TRUE(ends.sent == Status::slow_path || ends.received == Status::slow_path);
      EXPECT_NE(ends.received, Status::ok);
    }
    EXPECT_TRUE(gpu().blank(ours));
    expect_all_transfers_work(me, other, {Place::device, Place::device});
  });
}

TEST(GpuFallBack, AFetchIsLoggedAndStrictModeLeavesTheMessageToItsReceive) {
  for (const bool strict : {false, true}) {
    Cast cast = cast_for(Via::ipc);
    cast.config.strict = strict;
    cast.config.fetch_unmatched = medium;
    stage(cast, [=](Party& me, Other& other) {
      const Bytes ours = gpu().buffer(Place::device, medium);
      const Bytes theirs = patterned_at(other, Place::device, medium, 1);
      const CapturedLog log;
      const Request send = other([=](Party& it) { return it.endpoint.send(it.peer, 1, theirs); });
      me.poll_until("the warning", [&] { return log.lines_with("unmatched") == 1; });
      EXPECT_EQ(me.outcome(me.endpoint.receive(other.peer, 1, ours)), Status::ok);
      EXPECT_EQ(other([=](Party& it) { return it.outcome(send); }), Status::ok);
      EXPECT_TRUE(gpu().holds(ours, 1));
      EXPECT_EQ(bytes_over_ipc(me), strict ? medium : 0);
      EXPECT_EQ(me.peer_traffic().fallbacks, strict ? 0U : 1U);
    });
  }
}

Cast without_driver() {
  Cast cast = cast_for(Via::ipc);
  cast.before = [](std::size_t) {};
  return cast;
}

TEST(GpuLoading, AProgramWithHostMemoryAloneNeverLoadsTheDriver) {
  stage(without_driver(), [](Party& me, Other& other) {
    expect_all_transfers_work(me, other, {Place::host, Place::host});
    const std::vector<RailInfo> rails = me.context.rails();
    EXPECT_EQ(handle_cache(me.context).name, "");
    EXPECT_FALSE(cuda::is_driver_loaded());
    EXPECT_FALSE(other([](Party&) { return cuda::is_driver_loaded(); }));
    gpu().context();  // it was there to be loaded
    for (const char* name : {"cuda", "cuda_ipc"}) {
      EXPECT_THAT(rails,
                  testing::Contains(testing::AllOf(testing::Field(&RailInfo::name, name),
                                                   testing::Field(&RailInfo::available, true))));
    }
  });
}

TEST(GpuLoading, APeerWithoutTheDriverExchangesWithOurGpu) {
  stage(without_driver(), [](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, medium, 1);
    expect_all_transfers_work(me, other, {Place::device, Place::host});
    const Key key = me.expose(ours).key;
    other([=](Party& it) {
      Buffer theirs(medium);
      EXPECT_EQ(it.outcome(it.endpoint.read(theirs, it.endpoint.import(it.peer, key.bytes()), 0)),
                Status::ok);
      EXPECT_TRUE(holds(theirs, 1));
      EXPECT_FALSE(cuda::is_driver_loaded());
    });
  });
}

// Before the driver is loaded, then before it is initialised, and then with a GPU.
TEST(GpuLoading, TheDriverMayComeAfterTheContextHasBeenInUse) {
  stage(without_driver(), [](Party& me, Other& other) {
    expect_all_transfers_work(me, other, {Place::host, Place::host});
    cuda::driver();
    other([](Party&) { cuda::driver(); });
    expect_all_transfers_work(me, other, {Place::host, Place::host});
    if (on_model()) {
      EXPECT_EQ(cuda::controls().calls("cuInit"), 0U);
    }
    expect_all_transfers_work(me, other, {Place::device, Place::device});
    EXPECT_EQ(bytes_over_ipc(me), (4 * medium) + scattered_bytes);
  });
}

TEST(GpuLoading, TheHintOfHostMemorySparesEveryCallToTheDriver) {
  stage([](Party& me, Other& other) {
    const Target target = other.expose(medium);
    const Buffer ours = pattern(medium, 1);
    cuda::controls();
    for (const std::size_t size : {small, medium}) {
      other.start([=](Party& it) { it.receive(1, size); });
      me.send(1, size, {.memory = MemoryKind::host});
      other.join();
    }
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, 0, {.memory = MemoryKind::host})),
              Status::ok);
    EXPECT_THAT((std::array{cuda::controls().calls("cuPointerGetAttributes"),
                            cuda::controls().calls("cuPointerGetAttribute")}),
                Each(0U));
  });
}

}  // namespace
}  // namespace polyrail::test
