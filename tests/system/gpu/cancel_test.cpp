// Ending transfers early. Once one has ended, no copy of it is left to run.
#include <gmock/gmock.h>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

using testing::AnyOf;

VIA_SUITE(GpuCancel, remote_vias);

void await_a_copy(Party& party) {
  party.poll_until("a copy to start", [] { return cuda::controls().unfinished() != 0; });
}

TEST_P(GpuCancel, ASendThatNobodyTookLeavesItsBufferFreeToGo) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, large, 1);
    const Request send = me.endpoint.send(me.peer, 1, ours);
    other([](Party& it) { EXPECT_TRUE(it.arrival(1)); });
    EXPECT_EQ(me.endpoint.cancel(send, {.force = true}), Status::ok);
    EXPECT_THAT(me.settle(send), AnyOf(Status::cancelled, Status::unfenced));
    gpu().free(ours);
    me.send(2, small);
    other([](Party& it) {
      it.receive(2, small);
      const Bytes theirs = gpu().buffer(Place::device, large);
      const Request receive = it.endpoint.receive(it.peer, 1, theirs);
      it.endpoint.cancel(receive);
      EXPECT_THAT(it.outcome(receive), AnyOf(Status::cancelled, Status::withdrawn));
      EXPECT_TRUE(gpu().blank(theirs));
    });
  });
}

TEST_P(GpuCancel, WhatWaitsForAStreamEndsWithoutIt) {
  run([](Party& me, Other& other) {
    expect_all_transfers_work(me, other, {Place::device, Place::device});
    const Bytes ours = gpu().patterned(Place::device, medium, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, medium));
    {
      const Gate gate(gpu().new_stream());
      for (const Request request :
           {me.endpoint.send(me.peer, 1, ours, {.after = gate.stream()}),
            me.endpoint.receive(me.peer, 1, ours, {.after = gate.stream()}),
            me.endpoint.write(ours, target.remote, 0, {.after = gate.stream()})}) {
        EXPECT_EQ(me.endpoint.cancel(request), Status::ok);
        EXPECT_EQ(me.outcome(request), Status::cancelled);
      }
    }
    other.expect_usable();
    EXPECT_TRUE(blank_at(other, target.bytes));
    EXPECT_FALSE(other([](Party& it) { return static_cast<bool>(it.endpoint.peek(it.peer, 1)); }));
  });
}

TEST_P(GpuCancel, AReceiveOrAReadInMidCopyEndsOnlyOnceThatIsOver) {
  run([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().buffer(Place::device, large);
    const Target target = expose_at(other, patterned_at(other, Place::device, large, 1));
    for (const bool reading : {true, false}) {
      pause_devices(patience);
      const Request request = reading ? me.endpoint.read(ours, target.remote, 0)
                                      : me.endpoint.receive(me.peer, 1, ours);
      if (!reading)
        other([=](Party& it) { EXPECT_TRUE(it.endpoint.send(it.peer, 1, target.bytes)); });
      await_a_copy(me);
      pause_devices();
      me.endpoint.cancel(request, {.force = true});
      EXPECT_THAT(me.settle(request), AnyOf(Status::cancelled, Status::unfenced, Status::ok));
      EXPECT_EQ(cuda::controls().unfinished(), 0U);
    }
    expect_all_transfers_work(me, other, {Place::device, Place::device});
  });
}

// The initiator copies over cuda_ipc, and the target where the bytes are staged.
TEST_P(GpuCancel, ARevocationWaitsForTheCopyThatIsUnderWay) {
  run([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().patterned(Place::device, large, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, large));
    const auto at_copier = [&](auto step) { return is_direct() ? step(me) : other(step); };
    at_copier([](Party&) { pause_devices(patience); });
    const Request write = me.endpoint.write(ours, target.remote, 0);
    at_copier([](Party& it) {
      await_a_copy(it);
      pause_devices();
    });
    other.revoke(target);
    EXPECT_EQ(at_copier([](Party&) { return cuda::controls().unfinished(); }), 0U);
    free_at(other, target.bytes);
    EXPECT_THAT(me.outcome(write), AnyOf(Status::ok, Status::revoked));
  });
}

TEST_P(GpuCancel, ClosingWaitsForOurOwnCopies) {
  run([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().buffer(Place::device, large);
    const Target target = expose_at(other, patterned_at(other, Place::device, large, 1));
    pause_devices(patience);
    ASSERT_TRUE(me.endpoint.read(ours, target.remote, 0));
    await_a_copy(me);
    pause_devices();
    EXPECT_EQ(me.endpoint.close(0s).unfenced, 0U);
    EXPECT_EQ(cuda::controls().unfinished(), 0U);
  });
}

TEST_P(GpuCancel, APeerThatDiesInMidCopyFailsOrFinishesTheTransfer) {
  run([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().buffer(Place::device, large);
    const Bytes theirs = patterned_at(other, Place::device, large, 1);
    pause_devices(patience);
    const Request receive = me.endpoint.receive(me.peer, 1, ours);
    other([=](Party& it) { EXPECT_TRUE(it.endpoint.send(it.peer, 1, theirs)); });
    await_a_copy(me);
    pause_devices();
    other.process->kill();
    const Status status = me.outcome(receive);
    EXPECT_EQ(cuda::controls().unfinished(), 0U);
    EXPECT_TRUE(status == Status::ok ? gpu().holds(ours, 1) : status == Status::peer_dead)
        << to_string(status);
  });
}

// Returns once its copy has begun, and is held up for a while. Joining gives its outcome.
void start_held_up_receive(Other& other, Bytes theirs) {
  const Request receive = other([=](Party& it) {
    pause_devices(patience);
    const Request posted = it.endpoint.receive(it.peer, 1, theirs);
    await_a_copy(it);
    pause_devices(5 * a_while);
    return posted;
  });
  other.start([=](Party& it) { return it.outcome(receive); });
}

TEST(GpuCancelIpc, ASendThatItsReceiverIsCopyingIsNotFreeUntilThatEnds) {
  stage([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().patterned(Place::device, large, 1);
    const Bytes theirs = buffer_at(other, Place::device, large);
    const Request send = me.endpoint.send(me.peer, 1, ours);
    start_held_up_receive(other, theirs);
    me.endpoint.cancel(send, {.force = true});
    me.settle(send);
    gpu().free(ours);  // the model ends the receiver if its copy still runs
    const auto received = other.join<Status>();
    EXPECT_TRUE(received == Status::ok ? holds_at(other, theirs, 1)
                                       : received == Status::withdrawn);
  });
}

TEST(GpuCancelIpc, RemovingThePeerDoesNotFreeASendThatItIsCopying) {
  stage([](Party& me, Other& other) {
    cuda::controls();
    const Bytes ours = gpu().patterned(Place::device, large, 1);
    const Bytes theirs = buffer_at(other, Place::device, large);
    const Request send = me.endpoint.send(me.peer, 1, ours);
    start_held_up_receive(other, theirs);
    EXPECT_EQ(me.endpoint.remove_peer(me.peer), Status::ok);
    me.settle(send);
    gpu().free(ours);  // the model ends the receiver if its copy still runs
    other.join<Status>();
  });
}

}  // namespace
}  // namespace polyrail::test
