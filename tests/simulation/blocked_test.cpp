// Senders that are blocked on unmatched messages: when they are freed, and when they are warned.
#include <gmock/gmock.h>
#include <polyrail/log.h>

#include "engine/closing.h"
#include "engine/core/completions.h"
#include "engine/tag/stash.h"
#include "simulation/contents.h"
#include "simulation/world.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::size_t mib = 1 << 20;
constexpr std::size_t medium = 60'000;
constexpr std::size_t longest = 64 << 10;
constexpr std::size_t tiny = 8;
// So many tiny messages have credit.
constexpr std::size_t covered =
    NodeOptions{}.eager_credit / wire::credit_unit / wire::credit_cost(tiny);

// `a` sends to `b`. The parameter says whether their link is a pair of rings.
class Blocked : public testing::TestWithParam<bool> {
 protected:
  static inline std::vector<std::string> warnings;

  void SetUp() override {
    warnings.clear();
    set_log_sink([](LogLevel, std::string_view text) noexcept { warnings.emplace_back(text); });
  }
  void TearDown() override { set_log_sink(nullptr); }

  void connect(NodeOptions receiver = {.fetch_unmatched = longest}) {
    world.network.fabric.kinds[0].rings = GetParam();
    receiver.log = LogLevel::warn;
    a = &world.add_node({.peer_timeout = 1h, .log = LogLevel::warn});
    b = &world.add_node(receiver);
    b->engine.options.origin = {.rank = 5};
    to = a->add(*b);
    ASSERT_EQ(send(0, {.level = Level::delivered}), Status::ok);
    receive(0);
    world.run_for(50ms);
  }

  // Sends the next message and waits for it, as MPI_Send does.
  Status send(std::size_t size, const SendOptions& options = {}, Duration limit = 500ms) {
    const ConstBytes payload = contents(sent++, size);
    const Request request =
        a->send(to, 0, buffers.emplace_back(payload.begin(), payload.end()), options);
    return request ? world.next_completion(*a, limit).status : request.status;
  }

  // Returns how many of `count` messages were sent before one stayed blocked.
  std::size_t send_many(std::size_t size, std::size_t count) {
    std::size_t done = 0;
    while (done < count && send(size) == Status::ok) ++done;
    return done;
  }

  void receive(std::size_t size, std::size_t count = 1) {
    std::vector<std::byte> in(size);
    for (; count != 0; --count) {
      ASSERT_TRUE(b->receive(any_peer, 0, in));
      ASSERT_EQ(world.next_completion(*b).status, Status::ok);
      ASSERT_TRUE(same(contents(received++, size), in));
    }
  }

  void remove_sender() {
    engine::remove_peer(b->engine, b->add(*a));
    b->settle();
  }

  [[nodiscard]] const engine::Channel& at_receiver() const { return *b->channel_to(a->identity()); }

  std::deque<std::vector<std::byte>> buffers;
  World world{1};
  Node* a = nullptr;
  Node* b = nullptr;
  Peer to;
  std::size_t sent = 0;
  std::size_t received = 0;
};

INSTANTIATE_TEST_SUITE_P(, Blocked, testing::Bool());

TEST_P(Blocked, BySizeIsFreedAndWaitsOnlyOnceUntilTheReceiverTakesAMessage) {
  connect();
  ASSERT_EQ(send(medium), Status::ok);
  const Time last_wait = at_receiver().tag.blocked.since;
  ASSERT_EQ(send_many(medium, 21), 21U);
  EXPECT_EQ(at_receiver().tag.blocked.since, last_wait);
  receive(medium);
  ASSERT_EQ(send(medium), Status::ok);
  EXPECT_GT(at_receiver().tag.blocked.since, last_wait);
  receive(medium, 22);
  EXPECT_EQ(b->engine.tag.stashed_bytes, 0U);
}

TEST_P(Blocked, ByCountGetsAnOverdraftThatEndsOnceTheMessagesAreReceived) {
  connect();
  ASSERT_EQ(send_many(tiny, 40 * covered), 40 * covered);
  EXPECT_LE(b->engine.tag.stashed_bytes, 40 * (256 + tiny));
  receive(tiny, 40 * covered);
  world.run_for(50ms);

  b->engine.options.fetch_unmatched = 0;
  EXPECT_LE(send_many(tiny, 2 * covered), covered);
}

TEST_P(Blocked, ALongerMessageAndOneThatAsksForItsMatchStillWait) {
  connect();
  ASSERT_EQ(send(longest), Status::ok);
  EXPECT_EQ(send(longest + 1), Status::timed_out);
  EXPECT_EQ(send(medium, {.level = Level::matched}), Status::timed_out);
  EXPECT_EQ(send(tiny, {.level = Level::matched}), Status::timed_out);
  EXPECT_EQ(b->engine.tag.stashed_bytes, 256 + longest);
  EXPECT_EQ(send(medium), Status::ok);
  for (const std::size_t size : {longest, longest + 1, medium, tiny, medium}) receive(size);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(world.next_completion(*a).status, Status::ok);
}

TEST_P(Blocked, AReceiverThatGoesOnReceivingStillPushesBack) {
  connect();
  std::array<std::byte, tiny> buffer{};
  for (std::size_t i = 0; i < 3 * covered; ++i) ASSERT_TRUE(a->send(to, 0, buffer));
  for (std::size_t i = 0; i < 3 * covered; ++i) {
    ASSERT_TRUE(b->receive(any_peer, 0, buffer));
    world.run_for(400us);
    ASSERT_EQ(b->engine.tag.stashed_bytes, 0U);
    ASSERT_LE(at_receiver().stream.receive_credit.held(), b->engine.granted_credit());
  }
}

TEST_P(Blocked, AReceiverThatIsSlowerThanItsSenderStoresLittle) {
  connect({.eager_credit = mib, .fetch_unmatched = longest});
  for (const std::size_t size : {std::size_t{8000}, medium}) {
    std::vector<std::byte> buffer(size);
    for (std::size_t i = 0; i < 64 * mib / size; ++i) ASSERT_TRUE(a->send(to, 0, buffer));
    for (std::size_t i = 0; i < 64 * mib / size; ++i) {
      ASSERT_TRUE(b->receive(any_peer, 0, buffer));
      world.run_for(i < 200 ? 3ms : 100us);
      ASSERT_LE(engine::stored_bytes(b->engine), 20 * mib);
    }
  }
}

TEST_P(Blocked, TheStoreGrowsSlowlyWhileOtherMessagesAreReceivedAndFastOnceNoneAre) {
  connect();
  std::vector<std::byte> stuck(medium);
  std::array<std::byte, tiny> beat{};
  for (std::size_t i = 0; i < 64 * mib / medium; ++i) ASSERT_TRUE(a->send(to, 0, stuck));
  for (int i = 0; i < 2000; ++i) {
    ASSERT_TRUE(a->send(to, 1, beat, {.silent = true}));
    world.run_for(700us);
    ASSERT_TRUE(b->receive(any_peer, 1, beat));
    world.run_for(300us);
  }
  EXPECT_GE(engine::stored_bytes(b->engine), 20 * mib);
  EXPECT_LE(engine::stored_bytes(b->engine), 30 * mib);
  world.run_for(500ms);
  EXPECT_EQ(a->completions.size(), 64 * mib / medium);
}

TEST_P(Blocked, FetchesUnderWayCountTowardsTheMemoryLimit) {
  connect({.fetch_unmatched = longest, .stash_limit = mib});
  ASSERT_EQ(send_many(1000, 500), 500U);
  std::vector<std::byte> buffer(medium);
  for (int i = 0; i < 40; ++i) ASSERT_TRUE(a->send(to, 0, buffer));
  world.run_for(500ms);
  EXPECT_LE(b->engine.tag.heap.held(), mib);
}

TEST_P(Blocked, OtherTrafficDoesNotKeepASenderBlocked) {
  connect();
  std::vector<std::byte> stuck(medium);
  std::array<std::byte, tiny> beat{};
  const Request request = a->send(to, 0, stuck, {.context = &stuck});
  ASSERT_TRUE(request);
  for (int i = 0; i < 200; ++i) {
    ASSERT_TRUE(a->send(to, 1, beat, {.silent = true}));
    world.run_for(150us);
    ASSERT_TRUE(b->receive(any_peer, 1, beat));
    world.run_for(150us);
  }
  ASSERT_EQ(a->completions.size(), 1U);
  EXPECT_EQ(a->completions.front().context, &stuck);
}

TEST_P(Blocked, AReceiverThatMakesNoCallsFreesItLater) {
  connect();
  b->engine.unattended = true;
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(send(medium, {}, 50ms), Status::timed_out);
    EXPECT_EQ(world.next_completion(*a, 500ms).status, Status::ok);
  }
}

TEST_P(Blocked, PastTheMemoryLimitItWaitsForReceivesAndTheReceiverSaysSo) {
  constexpr std::size_t limit = 1 << 20;
  connect({.fetch_unmatched = longest, .stash_limit = limit});
  for (const std::size_t size : {medium, std::size_t{1000}}) {
    const std::size_t count = send_many(size, 2 * limit / size);
    EXPECT_LE(count * size, limit);
    EXPECT_GE(count * size, limit * 3 / 4);
    receive(size, count + 1);
    EXPECT_EQ(world.next_completion(*a).status, Status::ok);
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("has to wait until we receive")));
}

TEST_P(Blocked, WhatWasStoredOnOverdraftOutlastsItsChannel) {
  connect();
  ASSERT_EQ(send_many(tiny, 3 * covered), 3 * covered);
  engine::remove_peer(a->engine, to);
  a->settle();
  world.run_for(500ms);
  to = a->add(*b);
  ASSERT_EQ(send_many(tiny, 2 * covered), 2 * covered);
  receive(tiny, 5 * covered);
}

// A fetched message takes no credit, whose absence would otherwise show these gaps.
TEST_P(Blocked, AFetchedMessageThatIsDroppedLeavesAGapThatAGoodbyeShows) {
  connect();
  a->engine.options.relayed = true;  // Otherwise the event would tell it of the gap.
  ASSERT_EQ(send(medium), Status::ok);
  remove_sender();
  ASSERT_TRUE(world.run_until([&] { return a->status(to) != Status::ok; }));
  engine::remove_peer(a->engine, to);
  to = a->add(*b);
  EXPECT_EQ(send(tiny), Status::peer_closed);
  EXPECT_EQ(send(tiny), Status::ok);
}

TEST_P(Blocked, AFetchedMessageThatIsDroppedLeavesAGapThatARestartShows) {
  connect();
  ASSERT_EQ(send(medium), Status::ok);
  engine::remove_peer(b->engine, b->add(*a));
  b->add(*a);
  b->settle();
  world.run_for(500ms);
  EXPECT_EQ(send(tiny), Status::peer_closed);
}

TEST_P(Blocked, AFetchedMessageThatIsDroppedLeavesAGapThatTheNextHandshakeShows) {
  connect();
  for (const Duration between : {0ms, 500ms}) {
    ASSERT_EQ(send(medium), Status::ok);
    world.run_for(50ms);
    engine::remove_peer(a->engine, to);
    a->settle();
    world.run_for(between);
    remove_sender();
    world.run_for(500ms);
    to = a->add(*b);
    EXPECT_EQ(send(tiny), Status::peer_closed);
  }
}

TEST_P(Blocked, ForCreditItIsWarnedOnceWithThePeerAndTheRemedy) {
  connect({});
  ASSERT_EQ(send_many(tiny, 2 * covered), covered);
  world.run_for(5s);
  EXPECT_THAT(warnings, IsEmpty());
  world.run_for(60s);
  EXPECT_THAT(warnings,
              ElementsAre(AllOf(HasSubstr("rank 5"), HasSubstr("POLYRAIL_FETCH_UNMATCHED"))));
  receive(tiny, covered + 1);
  EXPECT_EQ(world.next_completion(*a).status, Status::ok);
}

TEST_P(Blocked, ASendIsCancelledUntilItsPayloadHasLeftAndTheOthersKeepTheirOrder) {
  connect();
  // The steps are so short that the cancels fall before, during and after the fetch.
  std::array<std::size_t, 2> outcomes{};
  for (Duration delay{}; delay < 4ms; delay += 20us) {
    const ConstBytes payload = contents(sent++, medium);
    const Request request = a->send(to, 0, buffers.emplace_back(payload.begin(), payload.end()));
    world.run_for(delay);
    engine::Op* const op = engine::find_request(a->engine, request.id);
    const bool cancelled = op != nullptr && engine::cancel(a->engine, *op, false) == Status::ok;
    a->settle();
    const Status status = world.next_completion(*a).status;
    ASSERT_TRUE(status == Status::ok || (cancelled && status == Status::cancelled));
    std::ranges::fill(buffers.back(), std::byte{});
    ++outcomes[status == Status::ok ? 1 : 0];
    ASSERT_EQ(send(medium), Status::ok);
    if (status == Status::cancelled) ++received;
    receive(medium, sent - received);
    world.run_for(20ms);
    ASSERT_EQ(b->engine.tag.stashed_bytes, 0U);
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(0U)));
}

// Rings have no outages.
class BlockedOnANetwork : public Blocked {};
INSTANTIATE_TEST_SUITE_P(, BlockedOnANetwork, testing::Values(false));

TEST_P(BlockedOnANetwork, AnOutageIsNotBlamedOnCredit) {
  connect({.peer_timeout = 1h});
  ASSERT_EQ(send_many(tiny, 2 * covered), covered);
  world.network.set_all(Fault::severed);
  world.run_for(60s);
  EXPECT_THAT(warnings, testing::Each(testing::Not(HasSubstr("credit"))));
}

}  // namespace
}  // namespace polyrail::sim
