// Direct copies where the kernel refuses them, and where a peer stops in the middle of one.
#include <sys/syscall.h>

#include <atomic>
#include <csignal>

#include "support/inspect.h"
#include "support/path.h"
#include "support/sandbox.h"
#include "system/attach/kernel_model.h"

namespace polyrail::test {
namespace {

Config attach_config() { return config_for(Path::shm_attach); }

void run(const Script& first, const Script& second) {
  isolated([&] { converse(attach_config(), first, second); });
}

void deny_attach(int error) {
  deny_system_calls({SYS_process_vm_readv, SYS_process_vm_writev}, error);
}

constexpr std::uint64_t exchanged = 6 * large;

// Returns how many of the bytes were copied directly.
std::uint64_t exchange(Side& side) {
  const std::uint64_t before = side.traffic("shm").bytes_direct;
  for (std::uint64_t tag = 0; tag < 3; ++tag) {
    const Buffer buffer = pattern(large, tag);
    const Request request = side.endpoint.send(side.peer, tag, buffer);
    side.receive(tag, large);
    EXPECT_EQ(side.outcome(request), Status::ok);
  }
  EXPECT_EQ(side.traffic("tcp:lo").bytes_sent, 0U);
  return side.traffic("shm").bytes_direct - before;
}

void exchange_by_ring_and_say_so_once(Side& side) {
  const CapturedLog log;
  side.meet();
  EXPECT_EQ(exchange(side), 0U);
  EXPECT_EQ(log.lines_with("attach"), 1U);
}

TEST(Attach, DeniedFromTheStartFallsBackToTheRing) {
  for (const int error : {EPERM, ENOSYS}) {
    isolated([&] {
      deny_attach(error);
      converse(attach_config(), exchange_by_ring_and_say_so_once, exchange_by_ring_and_say_so_once);
    });
  }
}

TEST(Attach, DeniedLaterFallsBackToTheRing) {
  const auto play = [](Side& side) {
    EXPECT_EQ(exchange(side), exchanged);
    deny_attach(EPERM);
    exchange_by_ring_and_say_so_once(side);
  };
  run(play, play);
}

TEST(Attach, DeniedToOneSideLosesNothing) {
  for (const bool from_the_start : {true, false}) {
    run(
        [&](Side& side) {
          if (from_the_start) deny_attach(EPERM);
          side.meet();
          exchange(side);
          deny_attach(EPERM);
          exchange(side);
        },
        [](Side& side) {
          side.meet();
          exchange(side);
          exchange(side);
        });
  }
}

TEST(Attach, DeniedInTheMiddleOfAMessageLosesNothing) {
  run(
      [](Side& side) {
        side.greet();
        before_next(Copy::write, [] { deny_attach(EPERM); });
        side.send(1, huge);
      },
      [](Side& side) {
        side.greet();
        before_next(Copy::read, [] { before_next(Copy::read, [] { deny_attach(EPERM); }); });
        side.receive(1, huge);
      });
}

TEST(Attach, ACopyThatStopsShortIsContinued) {
  const auto play = [](Side& side) {
    limit_copies_to(5000);
    EXPECT_EQ(exchange(side), exchanged);
  };
  run(play, play);
}

TEST(Attach, TheReceiverFinishesAloneWhileTheSenderIsStopped) {
  run(
      [](Side& side) {
        side.arrival(1);
        side.other->stop();
        side.receive(1, large);
        side.other->resume();
      },
      [](Side& side) { side.send(1, large); });
}

// As ranks are: children of one launcher, and neither a descendant of the other.
void run_as_siblings_under_yama(const Config& config, const Script& script) {
  isolated([&] {
    enforce_yama();
    auto lines = Line::make_pair();
    const auto rank = [&](Line& line) {
      return Child([&](Line&) {
        Side side(config, line);
        script(side);
        line.hang_up();
      });
    };
    const Child first = rank(lines.first);
    const Child second = rank(lines.second);
  });
}

TEST(Yama, SiblingsThatMayNameTheirParentDoSoAndThenCopyDirectly) {
  Config config = attach_config();
  config.shm_ptracer = true;
  run_as_siblings_under_yama(config, [](Side& side) {
    const CapturedLog log;
    side.meet();
    EXPECT_EQ(exchange(side), exchanged);
    EXPECT_EQ(named_ptracer(), getppid());
    EXPECT_EQ(log.lines_with("warn"), 0U);
  });
}

TEST(Yama, ByDefaultNobodyIsNamed) {
  unsetenv("POLYRAIL_SHM_PTRACER");  // scripts/test sets it on a host that has Yama
  run_as_siblings_under_yama(attach_config(), [](Side& side) {
    const CapturedLog log;
    exchange_by_ring_and_say_so_once(side);
    EXPECT_EQ(named_ptracer(), 0);
    EXPECT_EQ(log.lines_with("POLYRAIL_SHM_PTRACER"), 1U);
  });
}

// Runs `then` on a receive whose sender has stopped just before writing a piece that it claimed.
// Once `then` has returned, no byte may land.
void with_a_stopped_writer(const std::function<void(Side&, Request)>& then, bool many = false) {
  isolated([&] {
    Config config = attach_config();
    config.spin = patience;
    converse(
        config,
        [&](Side& side) {
          side.greet();
          // The receiver holds back, or it might leave the sender nothing to claim.
          std::atomic<bool> stopped = false;
          before_next(Copy::read, [&] {
            side.other->await_stop();
            stopped = true;
          });
          Buffer buffer(large);
          const Request request =
              many ? side.endpoint.receive_many(side.peer, 1, buffer, 1, {.context = &side})
                   : side.endpoint.receive(side.peer, 1, buffer, {.context = &side});
          side.meet();
          await("the sender to stop", [&] { return side.endpoint.poll({}).empty() && stopped; });
          EXPECT_TRUE(side.pending(request));

          then(side, request);
          fill(buffer, 2);
          side.line.hang_up();
          EXPECT_TRUE(holds(buffer, 2));
        },
        [](Side& side) {
          side.greet();
          before_next(Copy::write, [] { raise(SIGSTOP); });
          const Buffer buffer = pattern(large, 1);
          side.meet();
          side.finish(side.endpoint.send(side.peer, 1, buffer));
        });
  });
}

void expect_quiet(Side& side) {
  Completion quiet;
  await("quiet", [&] { return !side.endpoint.wait({&quiet, 1}, patience).empty(); });
  EXPECT_EQ(quiet.operation, Operation::quiet);
  EXPECT_EQ(quiet.context, &side);
}

TEST(StoppedWriter, DelaysTheReceiveUntilItHasWritten) {
  with_a_stopped_writer([](Side& side, Request request) {
    side.other->resume();
    const Completion received = side.finish(request);
    ASSERT_EQ(received.status, Status::ok);
    EXPECT_TRUE(holds({received.buffer, large}, 1));
  });
}

TEST(StoppedWriter, MakesAForcedCancelUnfencedUntilItHasWritten) {
  with_a_stopped_writer([](Side& side, Request request) {
    EXPECT_EQ(side.endpoint.cancel(request, {.force = true}), Status::ok);
    EXPECT_EQ(side.outcome(request), Status::unfenced);
    EXPECT_TRUE(side.idle());
    side.other->resume();
    expect_quiet(side);
  });
}

TEST(StoppedWriter, MakesAForcedCancelUnfencedUntilItIsDead) {
  with_a_stopped_writer([](Side& side, Request request) {
    EXPECT_EQ(side.endpoint.cancel(request, {.force = true}), Status::ok);
    EXPECT_EQ(side.outcome(request), Status::unfenced);
    side.other->kill();
    expect_quiet(side);
  });
}

TEST(StoppedWriter, IsReportedByClose) {
  with_a_stopped_writer([](Side& side, Request request) {
    const CloseReport report = side.endpoint.close(200ms);
    EXPECT_EQ(report.status, Status::unfenced);
    EXPECT_EQ(report.unfenced, 1U);
    EXPECT_EQ(side.outcome(request), Status::unfenced);
    EXPECT_TRUE(side.idle());
    side.other->resume();
    expect_quiet(side);
  });
}

TEST(StoppedWriter, IsQuietBeforeItsBufferOfManyIsReleased) {
  with_a_stopped_writer(
      [](Side& side, Request) {
        EXPECT_EQ(side.endpoint.close(200ms).unfenced, 1U);
        side.other->resume();
        // It falls quiet while its `unfenced` has yet to be taken.
        for (int round = 0; round < 5; ++round) {
          std::this_thread::sleep_for(a_while);
          side.endpoint.poll({});
        }
        EXPECT_EQ(side.next().status, Status::unfenced);
        expect_quiet(side);
        EXPECT_EQ(side.next().operation, Operation::release);
      },
      true);
}

TEST(StoppedReader, NeverTakesABufferThatWasCancelledAndReusedForTheMessage) {
  run(
      [](Side& side) {
        side.greet();
        // The sender holds back, or it might leave the receiver nothing to claim.
        static std::atomic<bool> stopped = false;
        before_next(Copy::write,
                    [] { await("the receiver to stop", [] { return stopped.load(); }); });
        Buffer buffer = pattern(large, 1);
        const Request request = side.endpoint.send(side.peer, 1, buffer);
        side.other->await_stop();
        stopped = true;
        EXPECT_TRUE(side.pending(request));
        EXPECT_EQ(side.endpoint.cancel(request), Status::ok);
        EXPECT_EQ(side.outcome(request), Status::cancelled);
        fill(buffer, 2);
        side.other->resume();
        side.meet();
      },
      [](Side& side) {
        side.greet();
        before_next(Copy::read, [] { raise(SIGSTOP); });
        Buffer buffer(large);
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, buffer)), Status::withdrawn);
        side.meet();
      });
}

}  // namespace
}  // namespace polyrail::test
