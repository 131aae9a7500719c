// A peer that is stopped within a direct copy may yet touch the memory, and we say so until it
// cannot.
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "system/one_sided/aborts.h"
#include "system/one_sided/trap.h"

namespace polyrail::test::aborts {
namespace {

// The routes on which a process copies straight to and from its peer's memory.
class Direct : public WayTest {
 protected:
  static void trap_next_copy(Bytes local, const std::function<void()>& action) {
    route() == Route::mapped ? trap_memcpy(local, action) : trap_attach(action);
  }

  // Leaves the initiator stopped with a piece of `target` claimed and not yet copied. join() then
  // gives the transfer's status.
  static void stop_in_a_copy(Other& initiator, const Target& target, bool writing) {
    initiator.start([=](Party& party) {
      const Remote remote = party.import(target);
      // Ordinary memory, so that the owner cannot map it and do the whole copy itself.
      const Bytes local = party.ordinary(target.bytes.size());
      EXPECT_EQ(party.outcome(party.endpoint.read(local, remote, 0)), Status::ok);
      fill(local, 1);
      trap_next_copy(local, [] { raise(SIGSTOP); });
      return party.outcome(transfer(party, writing, false, local, remote, {.notify = 1}));
    });
    initiator.process->await_stop();
  }

  // Returns a transfer of ours whose target is stopped with a piece claimed and not yet copied.
  // Given a region of `local`, it is a read of pages into that.
  static Request with_a_stopped_helper(Party& me, Other& owner, const Target& target, Bytes local,
                                       bool writing, const Region* local_region = nullptr) {
    const auto stopped = [pid = owner.process->pid()] {
      siginfo_t info{};
      return waitid(P_PID, pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
    };
    // On a busy machine the target may not be seen to poll, and then it is not asked to help.
    for (const Deadline deadline("the target to help");; deadline.check()) {
      owner([=](Party&) { trap_next_copy(target.bytes, [] { raise(SIGSTOP); }); });
      // We hold back, or we might leave it nothing to claim.
      trap_next_copy(local, [=] {
        for (const auto end = Clock::now() + 100ms; !stopped() && Clock::now() < end;) {
          std::this_thread::sleep_for(200us);
        }
      });
      const std::vector<std::uint32_t> pages = first_pages(local.size() / page);
      const Request request =
          local_region != nullptr
              ? me.endpoint.read_pages(*local_region, pages, target.remote, pages,
                                       {.page_bytes = page})
              : transfer(me, writing, false, local, target.remote, {.context = &me});
      Status status = Status::timed_out;
      while (status == Status::timed_out && !stopped()) {
        status = me.endpoint.wait(request, 1ms).status;
        deadline.check();
      }
      if (status == Status::timed_out) {
        owner.process->await_stop();
        EXPECT_TRUE(me.pending(request));
        remove_traps();
        return request;
      }
      EXPECT_EQ(status, Status::ok);
    }
  }
};

using StoppedInitiator = Direct;
INSTANTIATE_TEST_SUITE_P(, StoppedInitiator,
                         testing::ValuesIn(idle({Route::mapped, Route::attach})),
                         testing::PrintToStringParamName());

TEST_P(StoppedInitiator, KeepsAWaitingRevocationUnfencedUntilItHasWritten) {
  run([](Party& me, Other& initiator) {
    for (const std::size_t bytes : {route() == Route::mapped ? 8 : 64 * kib, size}) {
      const Target target = me.expose(me.buffer(bytes));
      const Target bystander = me.expose(me.buffer(bytes));
      stop_in_a_copy(initiator, target, true);
      EXPECT_EQ(target.region->revoke(a_while), Status::unfenced);
      EXPECT_EQ(target.region->revoke(0s), Status::unfenced);
      EXPECT_EQ(bystander.region->revoke(patience), Status::ok);

      initiator.process->resume();
      EXPECT_EQ(target.region->revoke(patience), Status::ok);
      const bool whole = holds(target.bytes, 1);
      reuse(target.bytes);
      const auto status = initiator.join<Status>();
      EXPECT_TRUE(status == Status::revoked || (status == Status::ok && whole))
          << to_string(status);
      EXPECT_TRUE(as_reused(target.bytes));
    }
  });
}

TEST_P(StoppedInitiator, KeepsARevocationUnfencedUntilItHasWrittenOrIsDead) {
  run([](Party& me, Other& initiator) {
    for (const bool killed : {false, true}) {
      const Target target = me.expose(me.buffer(size));
      stop_in_a_copy(initiator, target, true);
      const Completion done = me.finish(me.endpoint.revoke(*target.region, {.context = &me}));
      EXPECT_EQ(done.status, Status::unfenced);
      EXPECT_EQ(done.operation, Operation::revoke);
      EXPECT_TRUE(me.idle());

      killed ? initiator.process->kill() : initiator.process->resume();
      me.expect_quiet(&me);
      reuse(target.bytes);
      if (!killed) {
        EXPECT_EQ(initiator.join<Status>(), Status::revoked);
      }
      EXPECT_TRUE(me.idle()) << "the write did not succeed, so it has no notification";
      EXPECT_TRUE(as_reused(target.bytes));
      EXPECT_EQ(target.region->revoke(0s), Status::ok);
    }
  });
}

TEST_P(StoppedInitiator, HoldsUpTheRegionsDestructorEvenAfterItsLinkHasGone) {
  run([](Party& me, Other& initiator) {
    const Target target = me.expose(me.buffer(size));
    stop_in_a_copy(initiator, target, true);
    EXPECT_EQ(me.endpoint.remove_peer(me.peer), Status::ok);
    me.endpoint.close(a_while);
    std::atomic<bool> destroyed = false;
    std::jthread destroyer([&] {
      *target.region = Region();
      destroyed = true;
      reuse(target.bytes);
    });
    std::this_thread::sleep_for(200ms);  // past the time after which an operation is unfenced
    EXPECT_FALSE(destroyed);
    initiator.process->resume();
    destroyer.join();
    EXPECT_NE(initiator.join<Status>(), Status::ok);
    EXPECT_TRUE(as_reused(target.bytes));
  });
}

TEST_P(StoppedInitiator, NeverTakesPagesThatWereRevokedAndReusedForWhatItRead) {
  run([](Party& me, Other& initiator) {
    for (const std::size_t bytes : {route() == Route::mapped ? 8 : 64 * kib, size}) {
      const Target target = me.expose(me.buffer(bytes, 2));
      stop_in_a_copy(initiator, target, false);
      // A reader lands nothing here, so the revocation need not wait for it. If it does not, the
      // read has to fail.
      const bool quiet = target.region->revoke(a_while) == Status::ok;
      if (quiet) reuse(target.bytes);
      initiator.process->resume();
      const auto status = initiator.join<Status>();
      EXPECT_TRUE(status == Status::revoked || (status == Status::ok && !quiet))
          << to_string(status);
      EXPECT_EQ(target.region->revoke(patience), Status::ok);
    }
  });
}

using StoppedTarget = Direct;
INSTANTIATE_TEST_SUITE_P(, StoppedTarget,
                         testing::Values(Way{Route::mapped, true}, Way{Route::attach, true}),
                         testing::PrintToStringParamName());

TEST_P(StoppedTarget, HoldsUpNoDirectTransferAfterTheFirstUseOfThePeer) {
  run([](Party& me, Other& owner) {
    const Target used = owner.expose_and_use(size);
    const Target unused = owner.expose(size);
    owner.process->stop();
    const Bytes source = me.buffer(size);
    const Bytes back = me.buffer(size);
    std::uint64_t seed = 0;
    for (const Remote remote : {used.remote, unused.remote}) {
      for (const bool paged : {false, true}) {
        fill(source, ++seed);
        EXPECT_EQ(me.outcome(transfer(me, true, paged, source, remote, {.notify = seed})),
                  Status::ok);
        EXPECT_EQ(me.outcome(transfer(me, false, paged, back, remote)), Status::ok);
        EXPECT_TRUE(holds(back, seed));
      }
      if (route() == Route::mapped) {
        EXPECT_EQ(me.outcome(me.endpoint.atomic(remote, 0, AtomicOp::add, 0)), Status::ok);
      }
    }
    owner.process->resume();
    EXPECT_TRUE(owner.holds(unused.bytes, seed));
    EXPECT_EQ(owner([](Party& party) { return party.next().data; }), 1U);
  });
}

TEST_P(StoppedTarget, InTheMiddleOfHelpingDelaysTheTransferUntilItHasCopied) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    const Bytes source = me.buffer(size, 1);
    const Bytes back = me.buffer(size);
    for (const bool writing : {true, false}) {
      const Request request =
          with_a_stopped_helper(me, owner, target, writing ? source : back, writing);
      owner.process->resume();
      EXPECT_EQ(me.outcome(request), Status::ok);
    }
    EXPECT_TRUE(holds(back, 1));
  });
}

TEST_P(StoppedTarget, InTheMiddleOfHelpingMakesACancelUnfencedUntilItHasCopiedOrIsDead) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    const Bytes local = me.buffer(size, 1);
    for (const auto& [writing, killed] : {std::pair{true, false}, {false, false}, {false, true}}) {
      owner.fill(target.bytes, 2);
      const Request request = with_a_stopped_helper(me, owner, target, local, writing);
      EXPECT_EQ(me.endpoint.cancel(request), Status::ok);
      EXPECT_EQ(me.outcome(request), Status::unfenced);
      EXPECT_TRUE(me.idle());

      killed ? owner.process->kill() : owner.process->resume();
      me.expect_quiet(&me);
      reuse(local);
      if (killed) break;
      owner([=](Party&) { reuse(target.bytes); });
      owner.expect_usable();
      EXPECT_TRUE(as_reused(local));
      EXPECT_TRUE(owner([=](Party&) { return as_reused(target.bytes); }));
    }
  });
}

TEST_P(StoppedTarget, InTheMiddleOfHelpingAReadIsReportedByClose) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    const Request request = with_a_stopped_helper(me, owner, target, me.buffer(size), false);
    const CloseReport report = me.endpoint.close(200ms);
    EXPECT_EQ(report.status, Status::unfenced);
    EXPECT_EQ(report.unfenced, 1U);
    EXPECT_EQ(me.outcome(request), Status::unfenced);
    owner.process->resume();
    Completion quiet;
    await("quiet", [&] { return !me.endpoint.wait({&quiet, 1}, patience).empty(); });
    EXPECT_EQ(quiet.operation, Operation::quiet);
  });
}

TEST_P(StoppedTarget, InTheMiddleOfHelpingKeepsALocalRegionUnfencedBeyondTheEndpoint) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    const Target local = me.expose(me.buffer(size), Access::none);
    ASSERT_TRUE(with_a_stopped_helper(me, owner, target, local.bytes, false, local.region));
    EXPECT_EQ(me.endpoint.close(a_while).status, Status::unfenced);
    me.endpoint = Endpoint(me.context);
    EXPECT_EQ(local.region->revoke(a_while), Status::unfenced);
    owner.process->resume();
    EXPECT_EQ(local.region->revoke(patience), Status::ok);
    reuse(local.bytes);
    EXPECT_TRUE(owner.idle());
    EXPECT_TRUE(as_reused(local.bytes));
  });
}

}  // namespace
}  // namespace polyrail::test::aborts
