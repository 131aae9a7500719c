// An application captures a graph while it, or a peer, makes transfers.
#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

VIA_SUITE(GpuCapture, every_via);

TEST_P(GpuCapture, AStreamThatIsCapturingIsRefusedAndKeepsItsGraph) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::device, small);
    const Remote remote = expose_at(other, buffer_at(other, Place::device, small)).remote;
    const cuda::StreamHandle blocking = gpu().new_stream(0, 0);
    Capture capture(blocking);
    for (const CudaStream after : {named(blocking), CudaStream(nullptr)}) {
      for (const Request request : {me.endpoint.send(me.peer, 1, ours, {.after = after}),
                                    me.endpoint.receive(me.peer, 1, ours, {.after = after}),
                                    me.endpoint.write(ours, remote, 0, {.after = after})}) {
        EXPECT_EQ(request.status, Status::stream_capturing);
      }
    }
    EXPECT_TRUE(capture.end());
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, remote, 0, {.after = named(blocking)})),
              Status::ok);
  });
}

TEST(GpuCaptures, AreSparedByAFirstUseThatWouldWaitForTheLegacyStream) {
  stage([](Party& me, Other&) {
    const Bytes ours = gpu().buffer(Place::segments, small);
    Capture capture(gpu().new_stream(0, 0));
    EXPECT_EQ(thrown_by([&] { me.expose(ours); }), Status::stream_capturing);
    EXPECT_TRUE(capture.end());
    EXPECT_EQ(thrown_by([&] { me.expose(ours); }), Status::ok);
  });
}

// A garbage collector may end a context at any time.
TEST(GpuCaptures, OutlastAContextThatIsMadeUsedAndEnded) {
  isolated([] {
    const Bytes ours = gpu().patterned(Place::device, scattered_bytes, 1);
    const Bytes back = gpu().buffer(Place::device, scattered_bytes);
    Capture capture(gpu().new_stream());
    {
      const Context context(cast_for(Via::self).config);
      Endpoint endpoint(context);
      const Region region = context.expose(back, Access::write);
      const Remote remote =
          endpoint.import(endpoint.add_peer(endpoint.address()), Key(region).bytes());
      const Request write = endpoint.write_pages(ours, shuffled_pages(16, 1), remote,
                                                 shuffled_pages(16, 2), {.page_bytes = 1000});
      EXPECT_EQ(endpoint.wait(write).status, Status::ok);
    }
    EXPECT_TRUE(capture.end());
  });
}

TEST_P(GpuCapture, FirstTransfersOfEveryKindLeaveACaptureAlone) {
  run([](Party& me, Other& other) {
    for (const Place place : {Place::device, Place::segments}) {
      const Bytes ours = gpu().patterned(place, scattered_bytes, 1);
      const Bytes back = gpu().buffer(place, scattered_bytes);
      const Bytes theirs = buffer_at(other, place, scattered_bytes);
      me.expose(ours);  // may set the context's flag, which the driver refuses during any capture
      const Target target = expose_at(other, theirs);
      Capture capture(gpu().new_stream());
      EXPECT_EQ(give(me, other, ours, theirs), both_ok);
      EXPECT_EQ(me.outcome(write_scattered(me, ours, target.remote)), Status::ok);
      EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, 0)), Status::ok);
      EXPECT_TRUE(capture.end());
      EXPECT_EQ(gpu().get(back), scattered(pattern(scattered_bytes, 1)));
    }
  });
}

}  // namespace
}  // namespace polyrail::test
