// Payloads that follow their RTS unasked, measured in virtual time.
#include <gtest/gtest.h>

#include "engine/bulk/riding_fin.h"
#include "engine/closing.h"
#include "engine/core/completions.h"
#include "simulation/contents.h"
#include "simulation/links.h"

namespace polyrail::sim {
namespace {

class Push : public Links {
 protected:
  // The first message of a size is pulled.
  explicit Push(const Kind& kind = like_tcp) {
    connect({cable(100 * gigabit, trip)}, kind);
    std::ranges::copy(contents(7, medium), out.begin());
    post(medium);
    EXPECT_GT(drain(), kind.rings ? 0ms : 3 * trip);
    world.run_for(100 * trip);
    hear_from_receiver();
    a->completions.clear();
    b->completions.clear();
    std::ranges::fill(in, std::byte{});
  }

  void hear_from_receiver() {
    EXPECT_TRUE(a->receive(any_peer, 1, {}, {.silent = true}));
    EXPECT_TRUE(b->send(b->add(*a), 1, Bytes(), {.silent = true}));
    world.run_for(trip * 11 / 10);
  }
  Request send() { return a->send(to, 0, Bytes(out).first(medium)); }
  Request receive(std::size_t size = medium) {
    return b->receive(any_peer, 0, Bytes(in).first(size));
  }
  Status cancel(Request request) {
    const Status status =
        engine::cancel(a->engine, *engine::find_request(a->engine, request.id), false);
    a->settle();
    return status;
  }
  // Gives how many of so many messages that find no receive are kept, if all of them are pushed.
  std::size_t kept_of(std::size_t count) {
    a->channel_to(b->identity())->stream.primary->traits.max_push = large;
    for (std::size_t i = 0; i < count; ++i) EXPECT_TRUE(send());
    world.run_for(5 * trip);
    std::size_t kept = 0;
    b->channel_to(a->identity())->tag.kept.for_each([&](const engine::Op&) { ++kept; });
    return kept;
  }
  bool has_landed(std::size_t size = medium) {
    return same(contents(7, medium).first(size), in) && in[size] == std::byte{};
  }

  static constexpr Duration trip = 1ms;  // one way
  static constexpr std::size_t medium = 50'001;
};

TEST_F(Push, AMessageThatIsAwaitedTakesOneTrip) {
  post(medium);
  EXPECT_LT(drain(), trip * 3 / 2);
  EXPECT_TRUE(has_landed());
  EXPECT_EQ(world.next_completion(*a).status, Status::ok);
  EXPECT_EQ(a->traffic(0).sent, 2 * medium);
  EXPECT_EQ(a->traffic(0).repeated, 0U);
}

TEST_F(Push, ALongOneWaitsForItsCts) {
  post(large);
  drain();
  world.run_for(100 * trip);
  hear_from_receiver();
  post(large);
  world.run_for(trip * 5 / 2);
  EXPECT_EQ(b->traffic(0).received, medium + large);
}

TEST_F(Push, OneWhoseReceiveIsALittleLateNeedsNothingMoreFromItsSender) {
  ASSERT_TRUE(send());
  world.run_for(5 * trip);
  EXPECT_TRUE(a->completions.empty());
  a->stopped = true;
  ASSERT_TRUE(receive());
  EXPECT_EQ(world.next_completion(*b, trip / 10).status, Status::ok);
  EXPECT_TRUE(has_landed());
  a->stopped = false;
  EXPECT_EQ(world.next_completion(*a).status, Status::ok);
  EXPECT_EQ(a->traffic(0).sent, 2 * medium);
  EXPECT_EQ(b->traffic(0).received, 2 * medium);
  EXPECT_EQ(a->traffic(0).repeated, 0U);
}

TEST_F(Push, AShortReceiveGetsOnlyWhatFitsOfOneThatWasKept) {
  ASSERT_TRUE(send());
  world.run_for(5 * trip);
  ASSERT_TRUE(receive(1000));
  EXPECT_EQ(world.next_completion(*b, trip / 10).status, Status::truncated);
  EXPECT_TRUE(has_landed(1000));
}

TEST_F(Push, NothingIsKeptBeyondTheCredit) {
  b->engine.options.eager_credit = medium - 1;
  ASSERT_TRUE(send());
  world.run_for(5 * trip);
  EXPECT_EQ(a->traffic(0).repeated, medium);
}

TEST_F(Push, AtMostAMebibyteIsKeptFromANetwork) { EXPECT_EQ(kept_of(30), (1U << 20U) / medium); }

class PushOnRings : public Push {
 protected:
  PushOnRings()
      : Push({.max_chunk = 64 << 10, .max_push = 2 * medium, .ordered = true, .rings = true}) {}
};

TEST_F(PushOnRings, NoMoreIsKeptThanOnePushMayHold) { EXPECT_EQ(kept_of(3), 2U); }

TEST_F(Push, OneWhoseReceiveIsVeryLateIsPulled) {
  ASSERT_TRUE(send());
  world.run_for(20 * trip);
  EXPECT_TRUE(a->completions.empty());
  ASSERT_TRUE(receive());
  EXPECT_EQ(world.next_completion(*a).status, Status::ok);
  EXPECT_TRUE(has_landed());
  EXPECT_EQ(a->traffic(0).sent, 2 * medium);
  EXPECT_EQ(b->traffic(0).received, 2 * medium);
  EXPECT_EQ(a->traffic(0).repeated, medium);
}

TEST_F(Push, AReceiverThatIsAlwaysVeryLateIsSentLittleTwice) {
  for (int i = 0; i < 200; ++i) {
    ASSERT_TRUE(send());
    world.run_for(20 * trip);
    ASSERT_TRUE(receive());
    ASSERT_EQ(world.next_completion(*a).status, Status::ok);
  }
  EXPECT_LE(a->traffic(0).repeated, 10 * medium);
}

TEST_F(Push, AShortReceiveGetsOnlyWhatFits) {
  ASSERT_TRUE(receive(1000));
  ASSERT_TRUE(send());
  EXPECT_EQ(world.next_completion(*b).status, Status::truncated);
  EXPECT_TRUE(has_landed(1000));
}

TEST_F(Push, AnUnmatchedOneIsCancelledAndNeverArrives) {
  ASSERT_EQ(cancel(send()), Status::ok);
  EXPECT_EQ(world.next_completion(*a).status, Status::cancelled);
  ASSERT_TRUE(receive());
  EXPECT_EQ(world.next_completion(*b, 1s).status, Status::timed_out);
}

TEST_F(Push, OneThatIsMatchedBeforeItsCancelArrivesEndsWell) {
  ASSERT_TRUE(receive());
  ASSERT_EQ(cancel(send()), Status::ok);
  EXPECT_EQ(world.next_completion(*a).status, Status::ok);
  EXPECT_TRUE(has_landed());
}

TEST_F(Push, OneThatWasDroppedIsCancelledWithNoAnswer) {
  const Request request = send();
  world.run_for(20 * trip);
  b->stopped = true;
  ASSERT_EQ(cancel(request), Status::ok);
  EXPECT_EQ(world.next_completion(*a, trip).status, Status::cancelled);
}

TEST_F(Push, APeerThatHasBeenSilentIsPushedNothing) {
  b->stopped = true;
  world.run_for(11ms);
  ASSERT_EQ(cancel(send()), Status::ok);
  EXPECT_EQ(world.next_completion(*a, trip).status, Status::cancelled);
}

TEST_F(Push, OneToAStoppedPeerIsUnfencedUntilThatAnswers) {
  b->stopped = true;
  ASSERT_EQ(cancel(send()), Status::ok);
  EXPECT_EQ(world.next_completion(*a, 200ms).status, Status::unfenced);
  b->stopped = false;
  EXPECT_EQ(world.next_completion(*a).operation, Operation::quiet);
}

TEST_F(Push, OneWhoseLinkIsLostArrivesByTheNext) {
  ASSERT_TRUE(receive());
  ASSERT_TRUE(send());
  world.run_for(trip / 2);
  network.set(0, Fault::severed);
  world.run_for(10 * trip);
  network.set(0, Fault::none);
  EXPECT_EQ(world.next_completion(*a).status, Status::ok);
  EXPECT_TRUE(has_landed());
}

// Each FIN that waits in vain may keep its sender for a millisecond.
TEST_F(Push, FinsSoonStopWaitingForRepliesThatComeOnlyInShortRuns) {
  engine::Channel& channel = *b->channel_to(a->identity());
  b->engine.in_progress = true;
  const auto waits = [&] {
    engine::await_reply(b->engine, channel);
    return std::exchange(channel.bulk.reply.fin, {}) == engine::Reply::Fin::waits;
  };
  const auto converse = [&](int replies) {
    for (int i = 0; i < replies; ++i) {
      waits();
      engine::note_reply(b->engine, channel);
    }
    return waits();
  };
  int in_vain = 0;
  for (int i = 0; i < 100; ++i) in_vain += converse(10) ? 1 : 0;
  EXPECT_EQ(in_vain, 3);
  EXPECT_TRUE(converse(20));
  b->engine.in_progress = false;
}

}  // namespace
}  // namespace polyrail::sim
