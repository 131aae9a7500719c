// The counters of a channel, above all where they wrap, which no other test runs long enough to
// see.
#include <gtest/gtest.h>

#include "engine/core/coverage.h"
#include "engine/stream/credits.h"
#include "engine/stream/retention.h"

namespace polyrail::engine {
namespace {

std::vector<std::size_t> lengths_to_resend(Retention& retention) {
  std::vector<std::size_t> lengths;
  for (; retention.resending(); retention.resent())
    lengths.push_back(retention.next_to_resend().size());
  return lengths;
}

bool keep(Retention& retention, std::uint32_t sequence, std::size_t length) {
  if (retention.reserve(length) == nullptr) return false;
  retention.keep(sequence, length);
  return true;
}

TEST(Retention, ResendsWhatIsUnacknowledgedAcrossTheWrap) {
  Retention retention;

  for (std::uint32_t i = 0; i < 5; ++i) keep(retention, UINT32_MAX - 2 + i, i + 1);
  retention.acknowledge(UINT32_MAX - 9);  // stale
  retention.acknowledge(9);               // of frames never sent
  retention.acknowledge(UINT32_MAX);
  retention.resend_all();
  retention.acknowledge(0);  // while resending
  EXPECT_EQ(lengths_to_resend(retention), (std::vector<std::size_t>{4, 5}));
  retention.acknowledge(2);
  EXPECT_TRUE(retention.empty());
}

TEST(Retention, HasNoRoomPastTheWindow) {
  Retention retention;

  std::uint32_t kept = 0;
  while (keep(retention, kept, 16)) ++kept;
  EXPECT_EQ(kept, wire::window_frames);
  retention.acknowledge(1);
  EXPECT_FALSE(keep(retention, kept, wire::window_bytes));
  EXPECT_TRUE(keep(retention, kept, 16));
}

TEST(Retention, HasNoRoomPastTheWindowOfBytes) {
  constexpr std::size_t length = 1000;
  Retention retention;
  std::uint32_t kept = 0;
  while (keep(retention, kept, length)) ++kept;
  EXPECT_LE(kept * length, wire::window_bytes);
  EXPECT_GT(kept * length, wire::window_bytes * 9 / 10);
}

TEST(Retention, KeepsToTheWindowOnceLongFramesHaveLeftMuchRoom) {
  constexpr std::uint32_t long_frames = 200;
  for (const std::uint32_t left : {0U, 1U}) {
    Retention retention;
    std::uint32_t next = 0;
    for (; next < long_frames; ++next) ASSERT_TRUE(keep(retention, next, 10'000));
    retention.acknowledge(long_frames - left);
    while (keep(retention, next, 16)) ++next;
    EXPECT_EQ(retention.frames(), wire::window_frames) << left;
  }
}

TEST(Retention, HasNoRoomWhileFramesWaitToGoAgain) {
  Retention retention;
  ASSERT_TRUE(keep(retention, 0, 16));
  retention.resend_all();
  EXPECT_FALSE(keep(retention, 1, 16));
  retention.resent();
  ASSERT_TRUE(keep(retention, 1, 16));
  retention.resend_last(16);
  EXPECT_FALSE(keep(retention, 2, 16));
}

TEST(Credit, StaysExactAcrossTheWrapWhateverStaleTotalsArrive) {
  constexpr std::uint32_t granted = wire::max_credit;
  SendCredit sender;
  ReceiveCredit receiver;
  sender.open(granted, 0);
  receiver.open(granted, 0);
  std::uint32_t stale = 0;
  for (int lap = 0; lap < 600; ++lap) {
    ASSERT_TRUE(sender.covers(granted));
    sender.spend(granted);
    ASSERT_TRUE(receiver.covers(granted));
    ASSERT_FALSE(sender.covers(1));
    receiver.free(granted);
    ASSERT_TRUE(receiver.worth_reporting());
    sender.restore(receiver.report());
    sender.restore(std::exchange(stale, receiver.report()));
  }
  receiver.hold(granted);
  EXPECT_FALSE(receiver.covers(1));
}

TEST(Credit, AnOverdraftIsOneMoreCreditAlsoAcrossTheWrap) {
  constexpr std::uint32_t granted = wire::max_credit;
  constexpr std::uint32_t cost = granted / 3;
  SendCredit sender;
  ReceiveCredit receiver;
  sender.open(granted, 0);
  receiver.open(granted, 0);
  EXPECT_FALSE(sender.overdraft_covers(1));
  const auto spend_all = [&] {
    std::uint32_t count = 0;
    for (; sender.covers(cost) || sender.overdraft_covers(cost); ++count) {
      sender.spend(cost);
      EXPECT_TRUE(receiver.allows(cost));
      receiver.hold(cost);
    }
    return count;
  };
  for (int lap = 0; lap < 300; ++lap) {
    ASSERT_EQ(spend_all(), 3U);
    sender.allow_overdraft(receiver.allow_overdraft());
    ASSERT_EQ(spend_all(), 3U);
    ASSERT_FALSE(receiver.allows(granted + cost));
    receiver.unhold(6 * cost);
    receiver.free(6 * cost);
    sender.restore(receiver.report());
  }

  // The last overdraft holds again whenever the total comes round, but never adds up.
  for (int lap = 0; lap < 600; ++lap) {
    const std::uint32_t count = spend_all();
    ASSERT_LE(count, 6U);
    receiver.unhold(count * cost);
    receiver.free(count * cost);
    sender.restore(receiver.report());
  }
}

TEST(Coverage, CountsEachByteAsNewOnce) {
  Coverage coverage;
  EXPECT_EQ(coverage.add(30, 40), 10U);
  EXPECT_EQ(coverage.add(10, 20), 10U);
  EXPECT_EQ(coverage.add(15, 35), 10U);
  EXPECT_EQ(coverage.add(12, 38), 0U);
  EXPECT_EQ(coverage.add(0, 50), 20U);
  EXPECT_EQ(coverage.add(0, 50), 0U);
}

TEST(Coverage, IsWholeOnlyOnceEveryGapIsFilled) {
  Coverage coverage;
  coverage.add(30, 40);
  coverage.add(10, 25);
  coverage.add(10, 20);
  EXPECT_EQ(coverage.prefix(), 0U);
  coverage.add(0, 10);
  coverage.add(0, 10);
  EXPECT_EQ(coverage.prefix(), 25U);
  coverage.add(20, 35);
  EXPECT_EQ(coverage.prefix(), 40U);
}

}  // namespace
}  // namespace polyrail::engine
