// Quiet means quiet: once a cancellation or a revocation has completed, no more bytes land.
#include <atomic>
#include <csignal>

#include "system/one_sided/aborts.h"

namespace polyrail::test::aborts {
namespace {

constexpr int rounds = sanitized ? 6 : 16;

bool ended_as(Status expected, Status status) {
  return status == expected || status == Status::unfenced;
}

WAY_SUITE(Racing, every_way());

TEST_P(Racing, ACancelledTransferLeavesBothSidesFreeForReuseAtOnce) {
  run([](Party& me, Other& owner) {
    std::minstd_rand random(1);
    const Target target = owner.expose_and_use(size);
    const Bytes local = me.buffer(size);
    for (int round = 0; round < rounds; ++round) {
      const bool writing = round % 2 == 0;
      fill(local, round);
      if (!writing) owner.fill(target.bytes, round + 1);
      const std::uint64_t value = round;
      const Request request =
          transfer(me, writing, round % 4 >= 2, local, target.remote, {.notify = value});
      if (round >= 4) me.endpoint.poll({});
      spin_for(1us * (random() % 200));
      const Status answer = me.endpoint.cancel(request, {.force = round % 3 == 0});
      const Status status = me.settle(request);
      ASSERT_TRUE(status == Status::ok ||
                  (ended_as(Status::cancelled, status) && answer == Status::ok))
          << to_string(status) << ", after cancel() gave " << to_string(answer);
      EXPECT_TRUE(status != Status::ok || writing || holds(local, round + 1));
      reuse(local);
      // A read that was cancelled may still be served, so its source is not written to.
      owner([=](Party&) {
        EXPECT_TRUE(status != Status::ok || !writing || holds(target.bytes, round));
        if (writing) reuse(target.bytes);
      });
      EXPECT_EQ(me.outcome(me.endpoint.notify(me.peer, rounds)), Status::ok);
      const int notifications = owner([](Party& party) {
        int count = 0;
        while (party.next().data != rounds) ++count;
        return count;
      });
      EXPECT_TRUE(status == Status::unfenced || notifications == (status == Status::ok ? 1 : 0))
          << notifications << " after " << to_string(status) << ", in round " << round;
      ASSERT_TRUE(as_reused(local)) << "in round " << round;
      ASSERT_TRUE(!writing || owner([=](Party&) { return as_reused(target.bytes); }))
          << "in round " << round;
    }
  });
}

TEST_P(Racing, ALocalRegionThatIsRevokedUnderItsOwnTransferIsFreeForReuseAtOnce) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    owner.fill(target.bytes, 1);
    const Bytes local = me.buffer(size);
    const std::vector<std::uint32_t> pages = shuffled_pages(size / page, 1);
    const PageLayout layout{.page_bytes = page};
    for (int round = 0; round < 8; ++round) {
      const bool writing = round % 2 == 0;
      fill(local, 1);
      Region region = me.context.expose(local, Access::none);
      const Request request =
          writing ? me.endpoint.write_pages(region, pages, target.remote, pages, layout)
                  : me.endpoint.read_pages(region, pages, target.remote, pages, layout);
      if (round >= 4) me.endpoint.poll({});
      if (round % 4 < 2) {
        revoke(me, region, true);
      } else {
        region = Region();
      }
      reuse(local);
      const Status status = me.settle(request);
      EXPECT_TRUE(status == Status::ok || ended_as(Status::revoked, status)) << to_string(status);
      owner.expect_usable();
      ASSERT_TRUE(as_reused(local)) << "in round " << round;
      // A write may have stopped short, but it took nothing from the pages once they were reused.
      ASSERT_TRUE(owner.holds(target.bytes, 1)) << "in round " << round;
    }
  });
}

// Here the test's own process is the owner.
WAY_SUITE(Revoking, remote_routes());

TEST_P(Revoking, UnderAStreamOfTransfersLeavesThePagesFreeForReuseAtOnce) {
  run([](Party& me, Other& initiator) {
    std::minstd_rand random(1);
    const Bytes bytes = me.buffer(size);
    const Bytes theirs = initiator([](Party& party) { return party.buffer(size); });
    for (int round = 0; round < 16; ++round) {
      const bool writing = (round & 1) != 0;
      const bool polling = (round & 2) != 0;
      fill(bytes, 1);
      const Target target = me.expose(bytes, Access::all, {.counted = true});
      initiator.start([=](Party& party) {
        const Remote remote = party.import(target);
        const Bytes local = theirs.first(round % 3 == 0 ? page : size);
        Status status = Status::ok;
        for (fill(local, 2); status == Status::ok;) {
          status = party.settle(transfer(party, writing, (round & 4) != 0, local, remote));
          ASSERT_TRUE(writing || status != Status::ok || holds(local, 1));
        }
        EXPECT_TRUE(ended_as(Status::revoked, status)) << to_string(status);
      });
      const auto under_way = [&] {
        const RegionCounts counts = target.region->counts();
        return counts.writes + counts.reads != 0;
      };
      if (polling) {
        me.poll_until("a transfer", under_way);
        std::ignore = me.endpoint.wait(me.endpoint.receive(me.peer, 1, {}), 1us * (random() % 500));
      } else {
        await("a transfer", under_way);
      }
      revoke(me, *target.region, (round & 8) != 0);
      reuse(bytes);
      me.poll_until("the initiator", [&] { return initiator.process->line().ready(); });
      initiator.join();
      ASSERT_TRUE(as_reused(bytes)) << "in round " << round;
    }
  });
}

WAY_SUITE(NotStarted, remote_routes());

// The target is stopped before first contact, so nothing can start.
TEST_P(NotStarted, AnOperationThatIsCancelledOrLosesItsLocalRegionNeverHappens) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(page);
    owner.fill(target.bytes, 2);
    owner.process->stop();
    const Bytes local = me.buffer(page, 1);
    Region& region = *me.expose(local, Access::none).region;
    const std::vector<std::uint32_t> pages{0};
    const PageLayout layout{.page_bytes = page};
    const TransferOptions options{.notify = 1};
    const std::array cancelled{
        endpoint.write(local, target.remote, 0, options),
        endpoint.read(local, target.remote, 0, {.notify = 1, .fence = true}),
        endpoint.atomic(target.remote, 0, AtomicOp::add, 1, nullptr, options),
        endpoint.notify(me.peer, 1)};
    const std::array revoked{
        endpoint.write_pages(region, pages, target.remote, pages, layout, options),
        endpoint.read_pages(region, pages, target.remote, pages, layout, options)};
    const Request doomed = endpoint.notify(me.peer, 3);
    EXPECT_TRUE(me.pending(doomed));

    EXPECT_EQ(region.revoke(patience), Status::ok);
    for (const Request request : revoked) EXPECT_EQ(me.outcome(request), Status::revoked);
    EXPECT_EQ(endpoint.write_pages(region, pages, target.remote, pages, layout).status,
              Status::revoked);
    for (const Request request : cancelled) {
      EXPECT_EQ(endpoint.cancel(request), Status::ok);
      EXPECT_EQ(me.outcome(request), Status::cancelled);
    }
    owner.process->resume();
    EXPECT_EQ(me.outcome(endpoint.notify(me.peer, 2)), Status::ok);
    EXPECT_EQ(me.outcome(doomed), Status::cancelled);
    EXPECT_EQ(owner([](Party& party) { return party.next().data; }), 2U);
    EXPECT_TRUE(owner.holds(target.bytes, 2));
    EXPECT_TRUE(holds(local, 1));
  });
}

// The routes on which the target's engine moves the bytes.
WAY_SUITE(ThroughTheRail, idle({Route::bounce, Route::tcp}));

TEST_P(ThroughTheRail, ALargeWriteOfWhichNothingHasLeftIsCancelledAtOnce) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    owner.process->stop();
    const Request request = me.endpoint.write(me.buffer(size, 1), target.remote, 0, {.notify = 1});
    EXPECT_TRUE(me.pending(request));
    EXPECT_EQ(me.endpoint.cancel(request), Status::ok);
    EXPECT_EQ(me.outcome(request), Status::cancelled);
    owner.process->resume();
    owner.expect_usable();
    EXPECT_TRUE(owner.blank(target.bytes));
    EXPECT_TRUE(owner.idle());
  });
}

// Returns a write of which some bytes have left but not all, and whose target is stopped.
Request write_to_a_target_that_stops(Party& me, Other& owner, ConstBytes source, Remote remote) {
  for (const Deadline deadline("a write to be caught part-way");; deadline.check()) {
    const std::uint64_t before = me.peer_traffic().bytes_sent;
    const Request request = me.endpoint.write(source, remote, 0, {.context = &me});
    me.poll_until("the first bytes", [&] { return me.peer_traffic().bytes_sent != before; });
    owner.process->stop();
    std::this_thread::sleep_for(a_while);
    me.endpoint.poll({});
    if (me.peer_traffic().bytes_sent - before < source.size() * 3 / 4) return request;
    owner.process->resume();
    EXPECT_EQ(me.outcome(request), Status::ok);
  }
}

TEST_P(ThroughTheRail, AWriteThatHasPartlyLeftIsUnfencedUntilTheTargetConfirms) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(huge);
    const Request request = write_to_a_target_that_stops(me, owner, me.buffer(huge), target.remote);
    EXPECT_EQ(me.endpoint.cancel(request), Status::ok);
    // From a ring, a write can be taken back if its target has stopped between two chunks.
    const Status status = me.outcome(request);
    const bool taken_back = route() == Route::bounce && status == Status::cancelled;
    EXPECT_TRUE(taken_back || status == Status::unfenced) << to_string(status);
    EXPECT_TRUE(me.idle());

    owner.process->resume();
    if (!taken_back) me.expect_quiet(&me);
    owner([=](Party&) { reuse(target.bytes); });
    owner.expect_usable();
    EXPECT_TRUE(owner([=](Party&) { return as_reused(target.bytes); }));
  });
}

TEST_P(ThroughTheRail, WhatHasAllLeftIsTooLateToCancelUnlessForced) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose_and_use(small + 4);
    owner.process->stop();
    const Request write = endpoint.write(me.buffer(small, 1), target.remote, 0);
    const Request atomic =
        endpoint.atomic(target.remote, small, AtomicOp::add, 1, nullptr, {.context = &me});
    EXPECT_TRUE(me.pending(write));
    EXPECT_EQ(endpoint.cancel(write), Status::too_late);
    EXPECT_EQ(endpoint.cancel(atomic), Status::too_late);
    EXPECT_EQ(endpoint.cancel(atomic, {.force = true}), Status::ok);
    EXPECT_EQ(me.outcome(atomic), Status::unfenced);
    EXPECT_TRUE(me.idle());

    owner.process->resume();
    EXPECT_EQ(me.outcome(write), Status::ok);
    me.expect_quiet(&me);
    EXPECT_TRUE(owner.holds(target.bytes.first(small), 1));
  });
}

TEST_P(ThroughTheRail, AReadIsCancelledAtOnceAndNeitherLandsNorNotifiesLater) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    owner.fill(target.bytes, 1);
    owner.process->stop();
    const Bytes into = me.buffer(size);
    for (const Bytes part : {into.first(small), into}) {
      const Request request = me.endpoint.read(part, target.remote, 0, {.notify = 1});
      EXPECT_TRUE(me.pending(request));
      EXPECT_EQ(me.endpoint.cancel(request), Status::ok);
      EXPECT_EQ(me.outcome(request), Status::cancelled);
    }
    // This may take the place that one of those had.
    const Bytes later = me.buffer(size - 8);
    const Request request = me.endpoint.read(later, target.remote, 8);
    owner.process->resume();
    EXPECT_EQ(me.outcome(request), Status::ok);
    owner.expect_usable();
    EXPECT_TRUE(owner.equals(target.bytes.subspan(8), later));
    EXPECT_TRUE(blank(into));
    EXPECT_TRUE(owner.idle());
  });
}

TEST_P(ThroughTheRail, RevokingDoesNotWaitForAnInitiatorThatIsStoppedPartWay) {
  run([](Party& me, Other& initiator) {
    for (const bool writing : {true, false}) {
      const Target target = me.expose(me.buffer(huge));
      initiator.start([=](Party& party) {
        const Remote remote = party.import(target);
        const auto moved = [&] {
          const RailTraffic traffic = party.traffic(rail());
          return traffic.bytes_sent + traffic.bytes_received;
        };
        const std::uint64_t before = moved();
        const Bytes local = party.buffer(huge);
        const Request request = transfer(party, writing, false, local, remote, {.notify = 1});
        party.poll_until("the first bytes", [&] { return moved() != before; });
        raise(SIGSTOP);
        const Status status = party.outcome(request);
        EXPECT_TRUE(blank(local)) << "bytes were read after the region was revoked";
        return status;
      });
      initiator.process->await_stop();
      revoke(me, *target.region, writing);
      const bool finished = !me.idle();  // the service threads got it all across first
      reuse(target.bytes);
      initiator.process->resume();
      EXPECT_EQ(initiator.join<Status>(), finished ? Status::ok : Status::revoked);
      EXPECT_TRUE(me.idle());
      EXPECT_TRUE(as_reused(target.bytes));
    }
  });
}

}  // namespace
}  // namespace polyrail::test::aborts
