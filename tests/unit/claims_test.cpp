// The two sides of a direct copy, sharing out its pieces in one word.
#include "rail/claims.h"

#include <gtest/gtest.h>

#include <array>
#include <thread>

namespace polyrail::rail {
namespace {

struct FakeNeighbour final : Neighbour {
  [[nodiscard]] bool is_present() const noexcept override { return present; }

  bool present = true;
};

// Each test's parameter says whether the slot is the leader's, as in a one-sided transfer.
class SharedCopy : public testing::TestWithParam<bool> {
 protected:
  SharedCopy() { lender_->own_slots = joiner_->peer_slots = slots_; }

  void begin(std::uint64_t count) {
    std::optional<Claims> made = Claims::make(lender_);
    std::optional<Claims> joined = Claims::join(joiner_, made->ticket());
    leader_ = std::move(GetParam() ? made : joined);
    helper_ = std::move(GetParam() ? joined : made);
    ASSERT_TRUE(leader_->begin({.length = count}) && helper_->begin({.length = count}));
  }

  std::array<Slot, 2> slots_{};
  std::shared_ptr<FakeNeighbour> lender_ = std::make_shared<FakeNeighbour>();
  std::shared_ptr<FakeNeighbour> joiner_ = std::make_shared<FakeNeighbour>();
  std::optional<Claims> leader_;
  std::optional<Claims> helper_;
};
INSTANTIATE_TEST_SUITE_P(, SharedCopy, testing::Bool());

TEST_P(SharedCopy, IsWholeOnlyOnceTheHelperHasFinishedItsPiece) {
  begin(2);
  EXPECT_EQ(helper_->claim_back(), 1U);
  EXPECT_EQ(leader_->claim_front(), 0U);
  EXPECT_FALSE(leader_->claim_front());
  EXPECT_EQ(leader_->conclude(), Step::waiting);
  helper_->finish_back(true);
  EXPECT_FALSE(helper_->claim_back());
  EXPECT_EQ(leader_->conclude(), Step::finished);
  EXPECT_FALSE(helper_->withdraw());
}

TEST_P(SharedCopy, ThroughTheRingIsTakenBackOnlyBetweenItsChunks) {
  begin(1);
  ASSERT_TRUE(helper_->enter());
  EXPECT_FALSE(leader_->take_back());
  helper_->leave(false);
  EXPECT_FALSE(helper_->enter());
  EXPECT_TRUE(leader_->take_back());
}

TEST_P(SharedCopy, ThroughTheRingIsNotTakenBackOnceItsLastChunkHasBegun) {
  begin(1);
  ASSERT_TRUE(helper_->enter());
  EXPECT_FALSE(leader_->take_back());
  helper_->leave(true);
  EXPECT_FALSE(leader_->take_back());
  EXPECT_TRUE(leader_->quiet());
}

TEST_P(SharedCopy, GivesTheLeaderAPieceThatTheHelperFailed) {
  begin(1);
  EXPECT_EQ(helper_->claim_back(), 0U);
  helper_->finish_back(false);
  EXPECT_EQ(leader_->conclude(), Step::waiting);
  EXPECT_EQ(leader_->claim_front(), 0U);
  EXPECT_EQ(leader_->conclude(), Step::finished);
}

TEST_P(SharedCopy, FailsIfItIsWithdrawnWhileTheLastPieceIsRead) {
  begin(1);
  EXPECT_EQ(leader_->claim_front(), 0U);
  EXPECT_TRUE(helper_->withdraw());
  EXPECT_EQ(leader_->conclude(), Step::withdrawn);
}

TEST_P(SharedCopy, IsQuietAfterAHaltOnlyOnceTheHelperHasFinishedOrGone) {
  begin(3);
  EXPECT_EQ(helper_->claim_back(), 2U);
  leader_->halt();
  EXPECT_FALSE(leader_->quiet());
  lender_->present = joiner_->present = false;
  EXPECT_TRUE(leader_->quiet());
  lender_->present = joiner_->present = true;
  helper_->finish_back(true);
  EXPECT_TRUE(leader_->quiet());
  EXPECT_FALSE(helper_->claim_back());
}

TEST_P(SharedCopy, ALateSideLeavesTheNextUserOfItsSlotAlone) {
  begin(2);
  std::optional<Claims> late = std::move(GetParam() ? helper_ : leader_);
  leader_.reset();
  helper_.reset();
  begin(2);
  ASSERT_EQ(leader_->ticket().slot, late->ticket().slot);
  EXPECT_FALSE(late->claim_front() || late->claim_back());
  late->halt();
  late->withdraw();
  EXPECT_EQ(helper_->claim_back(), 1U);
  EXPECT_EQ(leader_->claim_front(), 0U);
}

TEST_P(SharedCopy, KeepsWithinItsSlotsAndItsCounts) {
  begin(claim_word::most_pieces);
  std::optional<Claims> second = Claims::make(lender_);
  ASSERT_TRUE(second);
  EXPECT_FALSE(Claims::make(lender_));
  EXPECT_FALSE(Claims::join(joiner_, {.slot = 2, .number = 1}));
  EXPECT_FALSE(Claims::join(joiner_, {}));
  EXPECT_FALSE(second->begin({.length = claim_word::most_pieces + 1}));
  EXPECT_TRUE(second->begin(Pieces::of(PTRDIFF_MAX, true)));
}

TEST_P(SharedCopy, NeverGetsATicketThatLooksEmpty) {
  for (std::uint64_t i = 0; i <= UINT64_MAX >> claim_word::number_shift; ++i)
    ASSERT_NE(Claims::make(lender_)->ticket().number, 0U);
}

TEST_P(SharedCopy, GivesEachPieceToExactlyOneOfTwoThreads) {
  constexpr std::uint64_t count = 200000;
  begin(count);
  std::vector<int> copies(count);
  std::thread helping([&] {
    while (const auto index = helper_->claim_back()) {
      ++copies[*index];
      helper_->finish_back(true);
    }
  });
  do {
    if (const auto index = leader_->claim_front()) ++copies[*index];
  } while (leader_->conclude() == Step::waiting);
  EXPECT_EQ(std::ranges::count(copies, 1), count);
  helping.join();
}

}  // namespace
}  // namespace polyrail::rail
