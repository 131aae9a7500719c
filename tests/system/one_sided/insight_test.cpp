// No silent slow path: what path() and statistics() tell, and what a fall-back does.
#include <gmock/gmock.h>
#include <sys/syscall.h>

#include "support/inspect.h"
#include "support/sandbox.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

using testing::AnyOf;
using testing::HasSubstr;

constexpr std::size_t size = mib;

std::uint64_t direct_bytes(const Party& party) { return party.traffic("shm").bytes_direct; }

WAY_SUITE(Insight, every_way());

TEST_P(Insight, PathNamesTheRailAndTheMethodThatATransferThenTakes) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    const Bytes local = me.buffer(size);
    for (const Operation operation : {Operation::write, Operation::read}) {
      const Path path = me.endpoint.path(target.remote, operation, size);
      ASSERT_EQ(path.status, Status::ok);
      EXPECT_EQ(path.rail, rail());
      EXPECT_FALSE(path.fallback) << path.reason;
      if (route() == Route::self) continue;
      constexpr std::array methods{"mapped", "attach", "attach", "chunks", "chunks"};
      EXPECT_EQ(path.method, methods.at(static_cast<std::size_t>(route())));
      EXPECT_EQ(path.direct, path.method != "chunks");
      EXPECT_TRUE(route() != Route::mapped || path.reason.empty()) << path.reason;
      EXPECT_TRUE(route() != Route::bounce || !path.reason.empty());

      // The way of a short transfer must not be taken for that of the next.
      EXPECT_EQ(me.outcome(me.endpoint.write(local.first(8), target.remote, 0)), Status::ok);
      const std::uint64_t before = direct_bytes(me);
      EXPECT_EQ(
          me.outcome(operation == Operation::write ? me.endpoint.write(local, target.remote, 0)
                                                   : me.endpoint.read(local, target.remote, 0)),
          Status::ok);
      const std::uint64_t direct = direct_bytes(me) - before;
      const bool bounced = direct == 0 && path.reason.find("measure faster") != std::string::npos;
      EXPECT_EQ(direct, path.direct && !bounced ? size : 0);
    }
    if (route() == Route::self) return;

    for (const Path& path :
         {me.endpoint.path(target.remote, Operation::atomic, 8),
          me.endpoint.path(target.remote, Operation::write, size, {.piece_bytes = 8})}) {
      EXPECT_EQ(path.status, Status::ok);
      EXPECT_FALSE(path.fallback) << path.reason;
      if (route() == Route::mapped) {
        EXPECT_EQ(path.method, "mapped");
      } else if (route() != Route::attach) {
        EXPECT_THAT(path.method, AnyOf("inline", "chunks"));
      }
    }
    EXPECT_EQ(me.endpoint.path(me.peer, local.first(8)).method, "inline");
    EXPECT_EQ(me.endpoint.path(me.peer, local).rail, rail());
  });
}

TEST_P(Insight, StatisticsCountByPeerAndByRail) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(size);
    const Bytes local = me.buffer(size);
    for (const std::size_t bytes : {size, small}) {
      EXPECT_EQ(me.outcome(endpoint.write(local.first(bytes), target.remote, 0, {.notify = 1})),
                Status::ok);
    }
    EXPECT_EQ(me.outcome(endpoint.read(local.first(size / 2), target.remote, 0)), Status::ok);
    EXPECT_EQ(me.outcome(endpoint.write(local, target.remote, 1)), Status::out_of_bounds);
    if (route() != Route::self) {
      EXPECT_EQ(me.peer_traffic().bytes_received, size / 2);
      EXPECT_EQ(me.traffic(rail()).bytes_received, size / 2);
      // The write that failed may have left before the target refused it.
      EXPECT_GE(me.peer_traffic().bytes_sent, size + small);
      EXPECT_EQ(me.peer_traffic().bytes_sent, me.traffic(rail()).bytes_sent);
    }
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 0, AtomicOp::add, 1)), Status::ok);
    }

    const PeerTraffic traffic = me.peer_traffic();
    ASSERT_EQ(traffic.links.size(), 1U);
    EXPECT_EQ(traffic.links[0].rail, rail());
    EXPECT_EQ(traffic.writes, 2U);
    EXPECT_EQ(traffic.reads, 1U);
    EXPECT_EQ(traffic.atomics, 3U);
    EXPECT_EQ(traffic.failures, 1U);
    EXPECT_EQ(traffic.unfinished, 0U);
    EXPECT_EQ(traffic.fallbacks, 0U);
    EXPECT_EQ(endpoint.statistics().rails.size(), endpoint.traffic().size());
    owner([](Party& party) {
      party.next();
      party.next();
      EXPECT_EQ(party.peer_traffic().notifications, 2U);
    });
  });
}

WAY_SUITE(Asking, idle({Route::mapped, Route::attach, Route::tcp}));

TEST_P(Asking, PathTellsHowATransferWouldFail) {
  run([](Party& me, Other& owner) {
    const auto status = [&](Remote remote, Operation operation, const PathOptions& options = {}) {
      return me.endpoint.path(remote, operation, 8, options).status;
    };
    const Target target = owner.expose(size, Access::read);
    owner.process->stop();
    EXPECT_EQ(status(target.remote, Operation::read, {.timeout = a_while}), Status::timed_out);
    const Request waiting = me.endpoint.read(me.buffer(8), target.remote, 0);
    EXPECT_EQ(me.peer_traffic().unfinished, 1U);
    owner.process->resume();
    EXPECT_EQ(status(target.remote, Operation::read), Status::ok);
    EXPECT_EQ(me.outcome(waiting), Status::ok);
    EXPECT_EQ(status(target.remote, Operation::write), Status::access_denied);
    EXPECT_EQ(status(me.endpoint.import(me.peer, 7), Operation::read), Status::unknown_region);
    owner.revoke(target);
    EXPECT_EQ(status(target.remote, Operation::read), Status::revoked);
  });
}

WAY_SUITE(Denied, idle_and_polling({Route::automatic, Route::attach}));

TEST_P(Denied, AttachFallsBackToTheRingAndSaysSoOnce) {
  prepare = deny_attach;
  run([](Party& me, Other& owner) {
    const CapturedLog log;
    for (int i = 0; i < 3; ++i) owner.expect_usable();
    EXPECT_EQ(log.lines_with("attach"), 1U);
    EXPECT_EQ(direct_bytes(me), 0U);
    EXPECT_EQ(me.peer_traffic().fallbacks, 6U);

    const Path path = me.endpoint.path(owner.expose(size).remote, Operation::write, size);
    EXPECT_EQ(path.status, Status::ok);
    EXPECT_EQ(path.method, "chunks");
    EXPECT_TRUE(path.fallback);
    EXPECT_FALSE(path.direct);
    EXPECT_THAT(path.reason, HasSubstr("process_vm_"));
  });
}

TEST_P(Denied, AttachLaterAndToEitherSideLosesNothing) {
  for (const bool to_the_owner : {true, false}) {
    run([&](Party& me, Other& owner) {
      const Target target = owner.expose_and_use(4 * size, {.counted = true});
      to_the_owner ? owner([](Party&) { deny_attach(); }) : deny_attach();
      const Bytes back = me.buffer(4 * size);
      EXPECT_EQ(
          me.outcome(me.endpoint.write(me.buffer(4 * size, 1), target.remote, 0, {.notify = 1})),
          Status::ok);
      EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, 0)), Status::ok);
      EXPECT_TRUE(holds(back, 1));
      owner([=](Party& party) {
        EXPECT_EQ(party.next().data, 1U);
        EXPECT_TRUE(party.idle());
        EXPECT_EQ(target.region->counts().writes, 1U);
      });
    });
  }
}

TEST_P(Denied, InStrictModeAFallBackFailsAndAChosenPathDoesNot) {
  prepare = deny_attach;
  config.strict = true;
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(size);
    const Bytes local = me.buffer(size, 1);
    EXPECT_EQ(me.outcome(endpoint.write(local, target.remote, 0)), Status::slow_path);
    EXPECT_EQ(me.outcome(endpoint.read(local, target.remote, 0)), Status::slow_path);
    EXPECT_EQ(endpoint.path(target.remote, Operation::write, size).status, Status::slow_path);
    EXPECT_TRUE(owner.blank(target.bytes));
    EXPECT_TRUE(holds(local, 1));

    EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 0, AtomicOp::add, 1)), Status::ok);
    const Target mapped =
        owner.import(owner([](Party& party) { return party.expose(party.allocated(size)); }));
    EXPECT_EQ(me.outcome(endpoint.write(local, mapped.remote, 0)), Status::ok);
    EXPECT_TRUE(owner.holds(mapped.bytes, 1));
  });
}

WAY_SUITE(Detour, idle({Route::tcp}));

TEST_P(Detour, OverTcpToAPeerThatOffersShmIsAFallBack) {
  config.rails = "shm,tcp:lo";
  for (const bool strict : {false, true}) {
    config.strict = strict;
    run([&](Party& me, Other& owner) {
      const Target target = owner.expose(size);
      const Bytes source = me.buffer(size, 1);
      const CapturedLog log;
      deny_system_calls({SYS_memfd_create}, EPERM);
      const Status expected = strict ? Status::slow_path : Status::ok;
      for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(me.outcome(me.endpoint.write(source, target.remote, 0)), expected);
      }
      EXPECT_TRUE(strict ? owner.blank(target.bytes) : owner.holds(target.bytes, 1));
      const Path path = me.endpoint.path(target.remote, Operation::write, size);
      EXPECT_EQ(path.status, expected);
      EXPECT_THAT(path.reason, HasSubstr("shm"));
      EXPECT_TRUE(path.fallback);
      if (strict) return;
      EXPECT_EQ(path.rail, rail());
      EXPECT_EQ(log.lines_with("warn"), 1U);
    });
  }
}

WAY_SUITE(Strict, every_route());

TEST_P(Strict, AllowsEveryPathThatWasAskedFor) {
  config.strict = true;
  run([](Party&, Other& owner) {
    const CapturedLog log;
    owner.expect_usable();
    EXPECT_EQ(log.text(), "");
  });
}

WAY_SUITE(LargeMessages, idle({Route::mapped}));

TEST_P(LargeMessages, InAllocatedMemoryAreDirectEvenWhereAttachIsDenied) {
  prepare = deny_attach;
  config.strict = true;
  run([](Party& me, Other& receiver) {
    const Bytes source = me.allocated(large + 1).subspan(1);
    const Path path = me.endpoint.path(me.peer, source);
    EXPECT_EQ(path.method, "mapped");
    EXPECT_TRUE(path.direct);
    for (const bool into_allocated : {true, false}) {
      fill(source, into_allocated ? 1 : 2);
      receiver.start([=](Party& party) {
        const Bytes into = into_allocated ? party.allocated(large) : party.ordinary(large);
        const std::uint64_t before = direct_bytes(party);
        EXPECT_EQ(party.outcome(party.endpoint.receive(party.peer, 1, into)), Status::ok);
        EXPECT_TRUE(holds(into, into_allocated ? 1 : 2));
        EXPECT_EQ(direct_bytes(party) - before, large);
      });
      EXPECT_EQ(me.outcome(me.endpoint.send(me.peer, 1, source)), Status::ok);
      receiver.join();
    }
    EXPECT_EQ(direct_bytes(me), 2 * large);
  });
}

TEST_P(LargeMessages, FromOrdinaryMemoryNeedAttachEvenIntoAllocatedMemory) {
  prepare = deny_attach;
  run([](Party& me, Other& sender) {
    const Bytes into = me.allocated(large + 1).subspan(1);
    sender.start([](Party& party) { party.send(1, large); });
    EXPECT_EQ(me.outcome(me.endpoint.receive(me.peer, 1, into)), Status::ok);
    sender.join();
    EXPECT_TRUE(holds(into, 1));
    EXPECT_EQ(direct_bytes(me), 0U);
  });
}

}  // namespace
}  // namespace polyrail::test
