// Cancelling, at each stage of a message's life.
#include <random>

#include "support/path.h"

namespace polyrail::test {
namespace {

// In two parts, so that the receiver cannot fetch it without the sender's help.
Request send_halves(Side& side, std::uint64_t tag, ConstBytes bytes) {
  const std::array halves{bytes.first(bytes.size() / 2), bytes.subspan(bytes.size() / 2)};
  return side.endpoint.send_parts(side.peer, tag, halves);
}

PATH_SUITE(Cancel, every_path);

TEST_P(Cancel, AnUnmatchedReceiveLeavesTheMessageToTheNext) {
  run(
      [](Side& side) {
        Buffer buffer(small);
        const Request request = side.endpoint.receive(side.peer, 1, buffer, {.context = &buffer});
        EXPECT_EQ(side.endpoint.cancel(request), Status::ok);
        const Completion cancelled = side.finish(request);
        EXPECT_EQ(cancelled.status, Status::cancelled);
        EXPECT_EQ(cancelled.context, &buffer);
        side.meet();
        side.receive(1, small);
        EXPECT_TRUE(blank(buffer));
      },
      [](Side& side) {
        side.meet();
        side.send(1, small);
      });
}

TEST_P(Cancel, AnUnmatchedLargeSendIsNeverReceived) {
  run(
      [](Side& side) {
        {
          const Buffer buffer(large);
          const Request request = side.endpoint.send(side.peer, 1, buffer);
          side.meet();
          EXPECT_EQ(side.endpoint.cancel(request), Status::ok);
          EXPECT_EQ(side.outcome(request), Status::cancelled);
        }
        side.send(2, 0);
        side.send(1, small);
      },
      [](Side& side) {
        side.arrival(1);
        side.meet();
        side.receive(2, 0);
        side.receive(1, small);
      });
}

TEST_P(Cancel, IsTooLateForASendThatHasLeft) {
  run(
      [](Side& side) {
        const Buffer buffer = pattern(small, 1);
        const Request request = side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
        side.meet();
        EXPECT_EQ(side.endpoint.cancel(request), Status::too_late);
        side.meet();
        EXPECT_EQ(side.outcome(request), Status::ok);
      },
      [](Side& side) {
        side.arrival(1);
        side.meet();
        side.meet();
        side.receive(1, small);
      });
}

TEST_P(Cancel, ASpentRequestReachesNoLaterOperation) {
  run(
      [](Side& side) {
        const Request spent = side.endpoint.receive(side.peer, 1, {});
        EXPECT_EQ(side.outcome(spent), Status::ok);
        const Request later = side.endpoint.receive(side.peer, 2, {});
        EXPECT_EQ(side.endpoint.cancel(spent, {.force = true}), Status::not_found);
        EXPECT_EQ(side.outcome(spent), Status::not_found);
        EXPECT_TRUE(side.pending(later));
      },
      [](Side& side) { side.send(1, 0); });
}

// A cancel that comes at any moment leaves both sides with the same story.
TEST_P(Cancel, RacingATransferGivesTheWholeMessageOrNone) {
  constexpr int rounds = sanitized ? 40 : 200;
  run(
      [](Side& side) {
        std::mt19937 random(1);
        Buffer buffer(large);
        for (int round = 0; round < rounds; ++round) {
          fill(buffer, round);
          side.meet();
          const Request request = side.endpoint.send(side.peer, round, buffer);
          Status status = side.endpoint.wait(request, 1us * (random() % 600)).status;
          if (status == Status::timed_out) {
            const Status answer = side.endpoint.cancel(request);
            status = side.outcome(request);
            ASSERT_EQ(status, answer == Status::ok ? Status::cancelled : Status::ok)
                << to_string(answer);
          }
          fill(buffer, rounds);
          side.line.put(static_cast<std::uint64_t>(status));
        }
      },
      [](Side& side) {
        Buffer buffer(large);
        for (int round = 0; round < rounds; ++round) {
          const Request request = side.endpoint.receive(side.peer, round, buffer);
          side.meet();
          Status status = Status::timed_out;
          while (status == Status::timed_out && !side.line.ready()) {
            status = side.endpoint.wait(request, 100us).status;
          }
          const bool sent = static_cast<Status>(side.line.get()) == Status::ok;
          if (status == Status::timed_out) {
            if (!sent) side.endpoint.cancel(request);
            status = side.outcome(request);
          }
          if (sent) {
            ASSERT_EQ(status, Status::ok);
            ASSERT_TRUE(holds(buffer, round));
          } else {
            ASSERT_TRUE(status == Status::withdrawn || status == Status::cancelled)
                << to_string(status);
          }
        }
      });
}

PATH_SUITE(CancelMidway, remote_paths);

TEST_P(CancelMidway, ASendThatWasMatchedIsWithdrawnFromItsReceive) {
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        const Buffer buffer(large);
        const Request request = side.endpoint.send(side.peer, 1, buffer);
        EXPECT_TRUE(side.pending(request));
        EXPECT_EQ(side.endpoint.cancel(request), Status::ok);
        EXPECT_EQ(side.outcome(request), Status::cancelled);
        side.other->resume();
        side.send(1, large);
      },
      [](Side& side) {
        Buffer buffer(large);
        const Request request = side.endpoint.receive(side.peer, 1, buffer);
        side.greet();
        EXPECT_EQ(side.outcome(request), Status::withdrawn);
        side.receive(1, large);
      });
}

TEST_P(CancelMidway, IsTooLateForAMatchedReceive) {
  run(
      [](Side& side) {
        side.arrival(1);
        side.other->stop();
        Buffer buffer(large);
        const Request request = side.endpoint.receive(side.peer, 1, buffer);
        EXPECT_EQ(side.endpoint.cancel(request), Status::too_late);
        side.other->resume();
        EXPECT_EQ(side.outcome(request), Status::ok);
        EXPECT_TRUE(holds(buffer, 1));
      },
      [](Side& side) {
        const Buffer buffer = pattern(large, 1);
        EXPECT_EQ(side.outcome(send_halves(side, 1, buffer)), Status::ok);
      });
}

TEST_P(CancelMidway, ForceEndsAMatchedReceiveAndNoByteLandsAfterwards) {
  run(
      [](Side& side) {
        side.arrival(1);
        side.other->stop();
        Buffer buffer(huge);
        const Request request = side.endpoint.receive(side.peer, 1, buffer);
        EXPECT_TRUE(side.pending(request));
        EXPECT_EQ(side.endpoint.cancel(request, {.force = true}), Status::ok);
        EXPECT_EQ(side.outcome(request), Status::cancelled);
        side.other->resume();
        side.receive(2, large);
        EXPECT_TRUE(blank(buffer));
      },
      [](Side& side) {
        const Buffer buffer = pattern(huge, 1);
        EXPECT_EQ(side.outcome(send_halves(side, 1, buffer)), Status::withdrawn);
        side.send(2, large);
      });
}

TEST_P(CancelMidway, ForceStopsATransferThatIsFlowing) {
  constexpr int rounds = sanitized ? 4 : 12;
  run(
      [](Side& side) {
        Buffer buffer(huge / 3);
        for (int round = 0; round < rounds; ++round) {
          side.arrival(1);
          const Request request = side.endpoint.receive(side.peer, 1, buffer);
          Status status = side.endpoint.wait(request, 200us * round).status;
          if (status == Status::timed_out) {
            side.endpoint.cancel(request, {.force = true});
            status = side.outcome(request);
          }
          if (status == Status::unfenced) {  // the sender lost its core while it was copying
            ASSERT_EQ(side.next().operation, Operation::quiet);
          } else if (status != Status::ok) {
            ASSERT_EQ(status, Status::cancelled);
          }
          fill(buffer, 2);
          side.receive(3, large);
          ASSERT_TRUE(holds(buffer, 2));
        }
      },
      [](Side& side) {
        const Buffer buffer = pattern(huge / 3, 1);
        for (int round = 0; round < rounds; ++round) {
          const Status status = side.outcome(side.endpoint.send(side.peer, 1, buffer));
          ASSERT_TRUE(status == Status::ok || status == Status::withdrawn) << to_string(status);
          side.send(3, large);
        }
      });
}

TEST_P(CancelMidway, ForceEndsASendThatHasLeftAsUnfencedThenQuiet) {
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        Buffer buffer(small);
        const Request request = side.endpoint.send(side.peer, 1, buffer,
                                                   {.context = &buffer, .level = Level::delivered});
        EXPECT_TRUE(side.pending(request));
        EXPECT_EQ(side.endpoint.cancel(request, {.force = true}), Status::ok);
        EXPECT_EQ(side.outcome(request), Status::unfenced);
        side.other->resume();
        const Completion quiet = side.next();
        EXPECT_EQ(quiet.operation, Operation::quiet);
        EXPECT_EQ(quiet.context, &buffer);
        EXPECT_TRUE(side.idle());
      },
      [](Side& side) { side.greet(); });
}

TEST_P(CancelMidway, WithQuietOnlyASendThatHasLeftEndsOnceAndOnlyWhenItIsQuiet) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) { side.greet(); });
    Side side(config, child.line(), {.quiet_only = true});
    side.greet();
    child.stop();
    Buffer buffer(small);
    const Request request =
        side.endpoint.send(side.peer, 1, buffer, {.context = &buffer, .level = Level::delivered});
    EXPECT_TRUE(side.pending(request));
    EXPECT_FALSE(side.endpoint.is_unfenced(request));
    EXPECT_EQ(side.endpoint.cancel(request, {.force = true}), Status::ok);
    EXPECT_TRUE(side.idle());
    EXPECT_TRUE(side.endpoint.is_unfenced(request));
    child.resume();
    const Completion quiet = side.next();
    EXPECT_EQ(quiet.operation, Operation::quiet);
    EXPECT_EQ(quiet.status, Status::cancelled);
    EXPECT_EQ(quiet.context, &buffer);
    EXPECT_FALSE(side.endpoint.is_unfenced(request));
    EXPECT_TRUE(side.idle());
    side.line.hang_up();
  });
}

TEST_P(CancelMidway, WithQuietOnlyForceEndsASendThatAwaitsOnlyItsMatch) {
  on_path([&] {
    Child child = spawn(config, [](Side& side) {
      side.greet();
      side.meet();
      side.receive(1, small);
      side.send(2, small);
    });
    Side side(config, child.line(), {.quiet_only = true});
    side.greet();
    const Buffer buffer = pattern(small, 1);
    const Request request = side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
    EXPECT_TRUE(side.pending(request));
    EXPECT_EQ(side.endpoint.cancel(request), Status::too_late);
    EXPECT_EQ(side.endpoint.cancel(request, {.force = true}), Status::ok);
    EXPECT_EQ(side.outcome(request), Status::cancelled);
    side.meet();
    side.receive(2, small);  // The late answer has come before this, and harmed nothing.
    EXPECT_TRUE(side.idle());
    side.line.hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
