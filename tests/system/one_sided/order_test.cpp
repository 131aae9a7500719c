// What waits for earlier transfers to end: flushes and fences.
#include <algorithm>
#include <cstring>

#include "system/one_sided/bytes.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

WAY_SUITE(Order, every_way());

TEST_P(Order, AFlushFollowsAllEarlierOperationsAndReportsTheFirstFailureOnce) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), Status::ok);
    const Target target = owner.expose(2 * slow, Access::read_write);
    owner.fill(target.bytes.last(slow), 2);
    const Bytes source = me.buffer(slow, 1);
    const Bytes into = me.buffer(slow);
    Counter counter;
    const TransferOptions options{.counter = &counter, .silent = true};
    ASSERT_TRUE(endpoint.write(source, target.remote, 0, options));
    ASSERT_TRUE(endpoint.read(into, target.remote, slow, options));
    const Completion flushed = me.finish(endpoint.flush(me.peer, {.context = &me}));
    EXPECT_EQ(counter.succeeded, 2U);
    EXPECT_TRUE(arrived(into, 2));
    EXPECT_TRUE(owner.holds(target.bytes.first(slow), 1));
    EXPECT_EQ(flushed.status, Status::ok);
    EXPECT_EQ(flushed.operation, Operation::flush);
    EXPECT_EQ(flushed.context, &me);

    for (const Peer peer : {me.peer, any_peer}) {
      EXPECT_EQ(me.outcome(endpoint.write(source, target.remote, slow + 1)), Status::out_of_bounds);
      EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 0, AtomicOp::add, 1)),
                Status::access_denied);
      ASSERT_TRUE(endpoint.write(source, target.remote, 0, options));
      EXPECT_EQ(me.outcome(endpoint.flush(peer)), Status::out_of_bounds);
      EXPECT_EQ(me.outcome(endpoint.flush(peer)), Status::ok);
    }
    EXPECT_EQ(counter.succeeded, 4U);
  });
}

TEST_P(Order, AFenceHoldsBackItsOperationAndAllLaterOnes) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(slow);
    const Remote remote = target.remote;
    const Bytes source = me.buffer(slow, 1);
    const Bytes before = me.buffer(slow);
    const Bytes after = me.buffer(slow);
    const Buffer patch = pattern(8, 2);
    const TransferOptions plain{.silent = true};
    const TransferOptions fenced{.silent = true, .fence = true};
    Buffer model = pattern(slow, 1);
    const auto patch_from = [&](std::size_t first) {
      for (std::size_t at = first; at < slow; at += slow / 4) {
        ASSERT_TRUE(endpoint.write(patch, remote, at, at == first ? fenced : plain));
        std::ranges::copy(patch, &model[at]);
      }
    };

    ASSERT_TRUE(endpoint.write(source, remote, 0, plain));
    patch_from((slow / 4) - 8);
    const Buffer patched_once = model;
    ASSERT_TRUE(endpoint.read(before, remote, 0, fenced));
    patch_from((slow / 4) - 16);
    ASSERT_TRUE(endpoint.read(after, remote, 0, fenced));
    ASSERT_TRUE(endpoint.atomic(remote, slow - 8, AtomicOp::add, 1, nullptr, fenced));
    EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), Status::ok);
    EXPECT_EQ(std::memcmp(before.data(), patched_once.data(), slow), 0);
    EXPECT_EQ(std::memcmp(after.data(), model.data(), slow), 0);
  });
}

WAY_SUITE(TwoTargets, remote_routes());

TEST_P(TwoTargets, AStoppedOneHoldsUpOnlyItsOwnFlushAndFenceAndTheFlushOfAll) {
  run([](Party& me, Other& stopped, Other& running) {
    Endpoint& endpoint = me.endpoint;
    const Target there = stopped.expose(small);
    const Target elsewhere = running.expose(small);
    const Bytes source = me.buffer(small, 1);
    stopped.process->stop();  // before first contact, so that no route gets past it
    ASSERT_TRUE(endpoint.write(source, there.remote, 1, {.silent = true}));
    ASSERT_TRUE(endpoint.write(source, there.remote, 0, {.silent = true, .fence = true}));
    const Request of_all = endpoint.flush(any_peer);
    const Request of_stopped = endpoint.flush(stopped.peer);
    const Request unwanted = endpoint.flush(stopped.peer);

    EXPECT_EQ(me.outcome(endpoint.write(source, elsewhere.remote, 0, {.fence = true})), Status::ok);
    EXPECT_EQ(me.outcome(endpoint.flush(running.peer)), Status::ok);
    EXPECT_TRUE(me.pending(of_all));
    EXPECT_TRUE(me.pending(of_stopped, 0s));
    EXPECT_EQ(endpoint.cancel(unwanted), Status::ok);
    EXPECT_EQ(me.outcome(unwanted), Status::cancelled);

    stopped.process->resume();
    EXPECT_EQ(me.outcome(of_all), Status::out_of_bounds);
    EXPECT_TRUE(stopped.holds(there.bytes, 1));
    me.finish(of_stopped);
  });
}

WAY_SUITE(PipelinedFlushes, remote_routes());

TEST_P(PipelinedFlushes, EachReportTheirOwnFailuresAndACancelledOneLeavesItsToTheNext) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(slow);
    const Bytes source = me.buffer(slow, 1);
    owner.process->stop();  // before first contact, so that all are posted before any ends
    ASSERT_TRUE(endpoint.write(source, target.remote, 0));
    const Request first = endpoint.flush(me.peer);
    ASSERT_TRUE(endpoint.write(source.first(8), target.remote, slow));
    const Request second = endpoint.flush(me.peer);
    const Request third = endpoint.flush(me.peer);
    ASSERT_TRUE(endpoint.atomic(target.remote, 1, AtomicOp::add, 1));
    const Request unwanted = endpoint.flush(me.peer);
    const Request last = endpoint.flush(me.peer);
    EXPECT_EQ(endpoint.cancel(unwanted), Status::ok);
    owner.process->resume();
    EXPECT_EQ(me.outcome(first), Status::ok);
    EXPECT_EQ(me.outcome(second), Status::out_of_bounds);
    EXPECT_EQ(me.outcome(third), Status::ok);
    EXPECT_EQ(me.outcome(unwanted), Status::cancelled);
    EXPECT_EQ(me.outcome(last), Status::misaligned);

    // The same where the failure has happened before the flush is cancelled.
    const Remote unknown = endpoint.import(me.peer, 7);
    EXPECT_EQ(me.outcome(endpoint.write(source, target.remote, 1)), Status::out_of_bounds);
    owner.process->stop();
    ASSERT_TRUE(endpoint.write(source, unknown, 0));
    const Request cancelled = endpoint.flush(me.peer);
    EXPECT_EQ(endpoint.cancel(cancelled), Status::ok);
    owner.process->resume();
    EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), Status::out_of_bounds);
  });
}

}  // namespace
}  // namespace polyrail::test
