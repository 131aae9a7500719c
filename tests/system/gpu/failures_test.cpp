// Bad pointers, a GPU that is full, and one that breaks: an error or a fall-back, never wrong
// bytes.
#include <gmock/gmock.h>

#include "support/inspect.h"
#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

using testing::AnyOf;

VIA_SUITE(GpuFailures, every_via);

void expect_refused(Party& me, Remote remote, Bytes bad, MemoryKind kind) {
  EXPECT_EQ(me.endpoint.send(me.peer, 1, bad, {.memory = kind}).status, Status::bad_address);
  EXPECT_EQ(me.endpoint.receive(me.peer, 1, bad, {.memory = kind}).status, Status::bad_address);
  EXPECT_EQ(me.endpoint.write(bad, remote, 0, {.memory = kind}).status, Status::bad_address);
  EXPECT_EQ(me.endpoint.read(bad, remote, 0, {.memory = kind}).status, Status::bad_address);
  EXPECT_EQ(thrown_by([&] { me.expose(bad, Access::read, {.memory = kind}); }),
            Status::bad_address);
}

TEST_P(GpuFailures, AFreedPointerIsRefused) {
  run([](Party& me, Other& other) {
    const Target target = expose_at(other, buffer_at(other, Place::device, medium));
    for (const Place place : {Place::device, Place::segments}) {
      for (const bool used_before : {false, true}) {
        const Bytes freed = gpu().buffer(place, medium);
        if (used_before) {
          EXPECT_EQ(give(me, other, freed, target.bytes), both_ok);
        }
        gpu().free(freed);
        for (const MemoryKind kind : {MemoryKind::cuda, MemoryKind::detect}) {
          expect_refused(me, target.remote, freed, kind);
          expect_refused(me, target.remote, freed.first(small), kind);
        }
      }
    }
    expect_all_transfers_work(me, other, {Place::device, Place::device});
  });
}

TEST_P(GpuFailures, ABufferPastItsAllocationOrAFalseHintIsRefused) {
  run([](Party& me, Other& other) {
    const Remote remote = expose_at(other, buffer_at(other, Place::device, 8 * mib)).remote;
    const Bytes first = gpu().allocation(2 * mib, 1);
    gpu().allocation(2 * mib, 2);
    expect_refused(me, remote, {first.data() + mib, mib + 1}, MemoryKind::detect);
    expect_refused(me, remote, {gpu().buffer(Place::segments, medium).data(), 8 * mib},
                   MemoryKind::detect);
    expect_refused(me, remote, gpu().buffer(Place::host, medium), MemoryKind::cuda);
    EXPECT_EQ(me.endpoint.inject(me.peer, 1, first.first(8), {.after = CudaStream(nullptr)}),
              Status::invalid_argument);
  });
}

// Freeing too soon is the application's mistake, and its address may be another's by then.
TEST_P(GpuFailures, MemoryThatWasFreedBeforeItsFirstCopyIsNotTouched) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, medium, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, medium));
    free_at(other, target.bytes);
    const Bytes successor = buffer_at(other, Place::device, medium);
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, 0)), Status::bad_address);
    EXPECT_TRUE(blank_at(other, successor));

    const Bytes doomed = gpu().buffer(Place::device, medium);
    const Request receive = me.endpoint.receive(me.peer, 1, doomed);
    gpu().free(doomed);
    const Bytes our_successor = gpu().patterned(Place::device, medium, 2);
    other([=](Party& it) { EXPECT_TRUE(it.endpoint.send(it.peer, 1, successor)); });
    EXPECT_EQ(me.outcome(receive), Status::bad_address);
    EXPECT_TRUE(gpu().holds(our_successor, 2));
  });
}

void exhaust(Party&) { cuda::controls().limit_memory(0, 0); }

// Its first block may well stay, for the sake of a neighbour.
TEST_P(GpuFailures, ARegionWhoseMiddleBlockWasReplacedIsNotTouched) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, 7 * mib, 1);
    const Target target = expose_at(other, buffer_at(other, Place::segments, 7 * mib));
    const Bytes successor = other([=](Party&) {
      const Bytes fresh = gpu().replace_block(target.bytes, 7 * mib / 2);
      gpu().fill(fresh, 2);
      return fresh;
    });
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, 0)), Status::bad_address);
    EXPECT_TRUE(holds_at(other, successor, 2));
  });
}

TEST_P(GpuFailures, WithNoMemoryLeftTransfersFallBackAndSaySo) {
  run([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().patterned(Place::device, large, 1);
    const Bytes on_host = gpu().buffer(Place::host, large);
    const Target target = expose_at(other, buffer_at(other, Place::device, large));
    other([](Party& it) { exhaust(it); });
    exhaust(me);
    const CapturedLog log;
    EXPECT_EQ(give(me, other, ours, target.bytes), both_ok);
    EXPECT_EQ(take(me, other, on_host, target.bytes), both_ok);
    EXPECT_TRUE(gpu().holds(on_host, 1));
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(me.outcome(write_scattered(me, ours, target.remote)), Status::ok);
    }
    EXPECT_TRUE(equals_at(other, target.bytes.first(scattered_bytes), scattered(on_host)));
    EXPECT_THAT(log.lines_with("warn"), AnyOf(1U, 2U));  // no pinned memory, and no kernel
  });
}

TEST_P(GpuFailures, WithNoMemoryLeftStrictModeRefuses) {
  cast.config.strict = true;
  run([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().patterned(Place::device, medium, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, medium));
    exhaust(me);
    EXPECT_EQ(me.outcome(write_scattered(me, ours, target.remote)), Status::slow_path);
    EXPECT_TRUE(blank_at(other, target.bytes));
  });
}

// As after an illegal access by any kernel of the application: every later call fails.
TEST_P(GpuFailures, ARuinedContextFailsItsTransfersAndSparesTheOthers) {
  for (const bool receiving : {true, false}) {
    run([=](Party& me, Other& other) {
      cuda::controls();
      const Bytes ours = gpu().buffer(Place::device, large);
      const Target target = expose_at(other, patterned_at(other, Place::device, large, 1));
      gpu().excuse_leaks();
      cuda::controls().fail_on_device();
      if (receiving) {
        EXPECT_EQ(take(me, other, ours, target.bytes).received, Status::device_error);
      }
      EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, 0)), Status::device_error);
      EXPECT_EQ(me.outcome(me.endpoint.read(ours, target.remote, 0)), Status::device_error);
      if (GetParam() != Via::self) {
        EXPECT_TRUE(holds_at(other, target.bytes, 1));
      }
      expect_all_transfers_work(me, other, {Place::host, Place::host});
    });
  }
}

TEST_P(GpuFailures, ATargetWhoseDeviceFailsTellsTheInitiator) {
  for (const bool writing : {true, false}) {
    run([=](Party& me, Other& other) {
      cuda::controls();
      const Bytes ours = gpu().buffer(Place::host, large);
      const Remote remote = expose_at(other, buffer_at(other, Place::device, large)).remote;
      other([](Party&) {
        gpu().excuse_leaks();
        cuda::controls().fail_on_device();
      });
      EXPECT_EQ(me.outcome(writing ? me.endpoint.write(ours, remote, 0)
                                   : me.endpoint.read(ours, remote, 0)),
                Status::device_error);
      other.expect_usable();
    });
  }
}

}  // namespace
}  // namespace polyrail::test
