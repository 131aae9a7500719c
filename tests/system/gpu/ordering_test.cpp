// When the bytes move: after a stream's earlier work, and before the completion.
#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

VIA_SUITE(GpuOrder, every_via);

constexpr auto a_moment = 10ms;

Request receive_at(Other& other, std::uint64_t tag, Bytes theirs) {
  return other([=](Party& it) { return it.endpoint.receive(it.peer, tag, theirs); });
}

Status outcome_at(Other& other, Request request) {
  return other([=](Party& it) { return it.outcome(request); });
}

// A real driver may wait for every stream when it first allocates or loads something.
void warm_up(Party& me, Other& other) {
  expect_all_transfers_work(me, other, {Place::device, Place::device});
}

TEST_P(GpuOrder, ASendWaitsForItsStreamAndLaterSendsWaitForIt) {
  run([](Party& me, Other& other) {
    warm_up(me, other);
    for (const auto& [size, stream] : {std::pair{small, gpu().new_stream()},
                                       {medium, gpu().new_stream()},
                                       {medium, cuda::StreamHandle::null}}) {
      const Bytes result = gpu().patterned(Place::device, size, 1);
      const Bytes ours = gpu().buffer(Place::device, size);
      const Bytes theirs = buffer_at(other, Place::device, size);
      const Request receive = receive_at(other, 1, theirs);
      Gate gate(stream);
      gate.then_copy(ours, result);
      const Request send = me.endpoint.send(me.peer, 1, ours, {.after = gate.stream()});
      const Buffer later = pattern(small, 2);
      const Request later_send = me.endpoint.send(me.peer, 1, later);
      EXPECT_TRUE(me.pending(send, 10ms));
      gate.open();
      EXPECT_EQ(me.outcome(send), Status::ok);
      EXPECT_EQ(outcome_at(other, receive), Status::ok);
      EXPECT_TRUE(holds_at(other, theirs, 1));
      const Bytes second = buffer_at(other, Place::host, small);
      EXPECT_EQ(outcome_at(other, receive_at(other, 1, second)), Status::ok);
      EXPECT_TRUE(holds_at(other, second, 2));
      EXPECT_EQ(me.outcome(later_send), Status::ok);
    }
  });
}

TEST_P(GpuOrder, AReceiveOrAReadLeavesItsBufferToTheStreamFirst) {
  run([](Party& me, Other& other) {
    warm_up(me, other);
    for (const auto& [size, reading] : {std::pair{small, false}, {medium, false}, {medium, true}}) {
      const Bytes ours = gpu().patterned(Place::device, size, 1);
      const Bytes saved = gpu().buffer(Place::device, size);
      const Target target = expose_at(other, patterned_at(other, Place::device, size, 2));
      Gate gate(gpu().new_stream());
      gate.then_copy(saved, ours);
      const Request request =
          reading ? me.endpoint.read(ours, target.remote, 0, {.after = gate.stream()})
                  : me.endpoint.receive(me.peer, 1, ours, {.after = gate.stream()});
      if (!reading) {
        other([=](Party& it) {
          EXPECT_TRUE(it.endpoint.send(it.peer, 1, target.bytes, {.silent = true}));
        });
      }
      EXPECT_TRUE(me.pending(request, 10ms));
      gate.open();
      EXPECT_EQ(me.outcome(request), Status::ok);
      EXPECT_TRUE(gpu().holds(saved, 1));
      EXPECT_TRUE(gpu().holds(ours, 2));
    }
  });
}

// The stream's work may end while the application makes no call.
TEST_P(GpuOrder, PagesWaitForTheirStreamAndThenLeaveByThemselves) {
  run([](Party& me, Other& other) {
    warm_up(me, other);
    const Bytes ours = gpu().buffer(Place::device, scattered_bytes);
    const Bytes result = gpu().patterned(Place::device, scattered_bytes, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, scattered_bytes));
    Counter counter;
    Gate gate(gpu().new_stream());
    gate.then_copy(ours, result);
    ASSERT_TRUE(write_scattered(me, ours, target.remote,
                                {.counter = &counter, .silent = true, .after = gate.stream()}));
    std::this_thread::sleep_for(a_while);
    EXPECT_EQ(counter.succeeded, 0U);
    gate.open();
    await("the pages", [&] { return counter.succeeded == 1; });
    EXPECT_TRUE(equals_at(other, target.bytes, scattered(pattern(scattered_bytes, 1))));
  });
}

TEST_P(GpuOrder, TheApplicationsOtherStreamsHoldNothingUp) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, medium, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, medium));
    const auto move = [&] {
      EXPECT_EQ(give(me, other, ours, target.bytes), both_ok);
      EXPECT_EQ(take(me, other, ours, target.bytes), both_ok);
      EXPECT_EQ(me.outcome(write_scattered(me, ours, target.remote)), Status::ok);
    };
    move();
    const Gate gate(cuda::StreamHandle::legacy);
    move();
  });
}

TEST_P(GpuOrder, AFencedReadSeesTheWriteBeforeItAndANotificationFollowsItsBytes) {
  run([](Party& me, Other& other) {
    for (const Places places : either_side) {
      const Bytes ours = gpu().patterned(places.ours, large, 1);
      const Bytes back = gpu().buffer(Place::device, large);
      const Target target = expose_at(other, buffer_at(other, places.theirs, large));
      ASSERT_TRUE(me.endpoint.write(ours, target.remote, 0, {.notify = 7, .silent = true}));
      ASSERT_TRUE(me.endpoint.read(back, target.remote, 0, {.silent = true, .fence = true}));
      other([=](Party& it) {
        EXPECT_EQ(it.next().data, 7U);
        EXPECT_TRUE(gpu().holds(target.bytes, 1));
      });
      EXPECT_EQ(me.outcome(me.endpoint.flush(me.peer)), Status::ok);
      EXPECT_TRUE(gpu().holds(back, 1));
    }
  });
}

// While its devices stand still, a side can start copies but finish none.
TEST_P(GpuOrder, NothingCompletesBeforeOurCopyHasRun) {
  run([](Party& me, Other& other) {
    cuda::controls();
    for (const auto& [place, size] :
         {std::pair{Place::device, small}, {Place::device, medium}, {Place::host, medium}}) {
      const Bytes ours = gpu().buffer(Place::device, size);
      const Target target = expose_at(other, buffer_at(other, place, size));
      const auto expect_over = [&](const char* what, const std::function<Request()>& post) {
        pause_devices(a_moment);
        EXPECT_EQ(me.outcome(post()), Status::ok);
        EXPECT_EQ(cuda::controls().unfinished(), 0U) << what << " of " << size << " bytes";
      };
      other([=](Party& it) { EXPECT_TRUE(it.endpoint.send(it.peer, 1, target.bytes)); });
      expect_over("a receive", [&] { return me.endpoint.receive(me.peer, 1, ours); });
      expect_over("a write", [&] { return me.endpoint.write(ours, target.remote, 0); });
      expect_over("a read", [&] { return me.endpoint.read(ours, target.remote, 0); });
    }
  });
}

TEST_P(GpuOrder, NothingCompletesBeforeThePeersCopyHasRun) {
  run([](Party& me, Other& other) {
    cuda::controls();
    for (const std::size_t size : {small, medium}) {
      const Bytes on_host = gpu().patterned(Place::host, size, 1);
      const Target target = expose_at(other, buffer_at(other, Place::device, size));
      other([](Party&) { pause_devices(a_moment); });
      EXPECT_EQ(me.outcome(me.endpoint.write(on_host, target.remote, 0)), Status::ok);
      EXPECT_EQ(other([](Party&) { return cuda::controls().unfinished(); }), 0U);

      fill_at(other, target.bytes, 2);
      other([](Party&) { pause_devices(a_moment); });
      EXPECT_EQ(me.outcome(me.endpoint.read(on_host, target.remote, 0)), Status::ok);
      EXPECT_TRUE(holds(on_host, 2));

      const Bytes ours = gpu().patterned(Place::device, size, 3);
      const Request receive = receive_at(other, 1, target.bytes);
      other([](Party&) { pause_devices(a_moment); });
      EXPECT_EQ(me.outcome(me.endpoint.send(me.peer, 1, ours)), Status::ok);
      gpu().fill(ours, 4);
      gpu().free(ours);
      EXPECT_EQ(outcome_at(other, receive), Status::ok);
      EXPECT_TRUE(holds_at(other, target.bytes, 3));
    }
  });
}

}  // namespace
}  // namespace polyrail::test
