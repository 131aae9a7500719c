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

// PyTorch's default stream has the same handle on every GPU, whichever is current.
TEST_P(GpuOrder, ADefaultStreamIsThatOfTheMemorysGpuAndOfTheCurrentOne) {
  run([](Party& me, Other& other) {
    expect_all_transfers_work(me, other, {Place::device, Place::device}, 1);
    for (const auto& [place, stream, worker] :
         {std::tuple{Place::device, cuda::StreamHandle::null, 1},
          {Place::segments, cuda::StreamHandle::per_thread, 1},
          {Place::managed, cuda::StreamHandle::legacy, 1},
          {Place::device, cuda::StreamHandle::null, 0}}) {
      SCOPED_TRACE(testing::PrintToString(place) + ", by GPU " + std::to_string(worker));
      const Bytes result = gpu().patterned(Place::device, small, 1, worker);
      const Bytes ours = gpu().buffer(place, small, 1);
      const Bytes theirs = buffer_at(other, Place::host, small);
      const Request receive = receive_at(other, 1, theirs);
      const Current current(gpu().context(0));
      Gate gate(stream, worker);
      gate.then_copy(ours, result);
      const Request send = me.endpoint.send(me.peer, 1, ours, {.after = gate.stream()});
      EXPECT_TRUE(me.pending(send, a_moment));
      gate.open();
      EXPECT_EQ(me.outcome(send), Status::ok);
      EXPECT_EQ(outcome_at(other, receive), Status::ok);
      EXPECT_TRUE(holds_at(other, theirs, 1));
    }
  });
}

TEST_P(GpuOrder, ABlockingStreamThatIsIdleStillFollowsTheLegacyStream) {
  run([](Party& me, Other& other) {
    for (const cuda::StreamHandle stream :
         {gpu().new_stream(0, 0), cuda::StreamHandle::per_thread}) {
      const Bytes result = gpu().patterned(Place::device, small, 1);
      const Bytes ours = gpu().buffer(Place::device, small);
      const Bytes theirs = buffer_at(other, Place::host, small);
      const Request receive = receive_at(other, 1, theirs);
      const Current current(gpu().context());
      Gate gate(cuda::StreamHandle::legacy);
      gate.then_copy(ours, result);
      const Request send = me.endpoint.send(me.peer, 1, ours, {.after = named(stream)});
      EXPECT_TRUE(me.pending(send, a_moment));
      gate.open();
      EXPECT_EQ(me.outcome(send), Status::ok);
      EXPECT_EQ(outcome_at(other, receive), Status::ok);
      EXPECT_TRUE(holds_at(other, theirs, 1));
    }
  });
}

// The first copy to each buffer is made before we have seen it, and the second after.
TEST_P(GpuOrder, ASynchronousCopyHasLandedBeforeASendReadsItsBuffer) {
  run([](Party& me, Other& other) {
    for (const auto& [place, device] : {std::pair{Place::device, 0},
                                        {Place::managed, 0},
                                        {Place::segments, 0},
                                        {Place::pooled, on_model() ? 1 : 0}}) {
      const Bytes ours = gpu().buffer(place, small, device);
      const Bytes theirs = buffer_at(other, Place::host, small);
      for (const std::uint64_t seed : {1, 2}) {
        const Bytes result = gpu().patterned(Place::device, small, seed, device);
        const Current current(gpu().context(device));
        const auto slow_kernel = [](void*) { std::this_thread::sleep_for(2 * a_moment); };
        cuda::must(cuda::driver().launch_on_host(cuda::StreamHandle::legacy, slow_kernel, nullptr));
        cuda::must(cuda::driver().copy(cuda::pointer_to(ours.data()),
                                       cuda::pointer_to(result.data()), small));
        EXPECT_EQ(give(me, other, ours, theirs), both_ok);
        EXPECT_TRUE(holds_at(other, theirs, seed))
            << testing::PrintToString(place) << ", copy " << seed;
      }
    }
  });
}

TEST(GpuQuestions, SetNothingAndWaitForNoStream) {
  stage([](Party& me, Other&) {
    const auto changes = [] {
      return cuda::controls().calls("cuCtxSetFlags") +
             cuda::controls().calls("cuPointerSetAttribute") +
             cuda::controls().calls("cuStreamSynchronize");
    };
    for (const Place place : {Place::device, Place::segments, Place::managed}) {
      const Bytes ours = gpu().buffer(place, medium);
      const std::uint64_t before = changes();
      EXPECT_EQ(me.context.memory_kind(ours) == MemoryKind::host, place == Place::managed);
      EXPECT_EQ(me.endpoint.path(me.peer, ours).status, Status::ok);
      EXPECT_EQ(changes(), before) << testing::PrintToString(place);
    }
  });
}

TEST(GpuContexts, OneWhoseFlagIsBeingSetHoldsUpNoOther) {
  stage([](Party& me, Other&) {
    const Bytes first = gpu().buffer(Place::segments, small, 0);
    const Bytes second = gpu().buffer(Place::segments, small, 1);
    const std::uint64_t before = cuda::controls().calls("cuCtxSetFlags");
    Gate gate(cuda::StreamHandle::legacy, 0);
    std::thread held_up([&] { std::ignore = me.context.expose(first, Access::read); });
    await("the flag to be set", [&] { return cuda::controls().calls("cuCtxSetFlags") != before; });
    for (int time = 0; time < 2; ++time) std::ignore = me.context.expose(second, Access::read);
    gate.open();
    held_up.join();
    EXPECT_EQ(cuda::controls().calls("cuCtxSetFlags"), before + 2);
  });
}

}  // namespace
}  // namespace polyrail::test
