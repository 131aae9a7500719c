// What src/rail/rail.h promises of chunks that are lent, held against every rail that lends.
#include <gtest/gtest.h>

#include <algorithm>

#include "os/system.h"
#include "rail_contract/bench.h"

namespace polyrail::contract {
namespace {

using test::rdma::controls;

constexpr std::size_t chunk_bytes = 600'001;
constexpr test::rdma::Port far_port{.device = 1};

class RailThatLends : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { ASSERT_TRUE(bench.connect()); }

  static rail::Pins pin(const End& end, Bytes whole, std::size_t parts, Access access) {
    int error = 0;
    const auto held = std::make_shared<memory::Registration>(
        end.got.link->lender->pinner.host.acquire(whole, access, error));
    EXPECT_EQ(error, 0);
    return {.keys = std::vector(parts, held->key()), .hold = held};
  }

  // Gives the hold on the target, which has expired once the link has let go.
  std::weak_ptr<const void> expect(std::uint64_t id, std::size_t parts = 1) {
    far.got.places[id] = split(target, parts);
    return (far.got.pins[id] = pin(far, target, parts, Access::write)).hold;
  }

  // The same for the source.
  std::weak_ptr<const void> lend(std::uint64_t id, std::size_t parts = 1) {
    const rail::Pins pins = pin(near, source, parts, Access::read);
    EXPECT_TRUE(bench.poll_until(
        [&] { return near.got.link->send_chunk({.receive = id}, split(source, parts), 0, pins); }));
    near.rail->flush();
    return pins.hold;
  }

  void poll_for_a_while(End& end) {
    const Time until = os::now() + std::chrono::milliseconds(20);
    bench.poll_until([&] { return os::now() > until; }, &end);
  }

  bool is_untouched() { return std::ranges::count(target, std::byte{0}) == std::ssize(target); }

  Buffer source = noise(chunk_bytes, 1);
  Buffer target = Buffer(chunk_bytes);
  Bench bench{GetParam()};
  End& near = bench.near();
  End& far = bench.far();
};

TEST_P(RailThatLends, ChunksAreGatheredAndScatteredWhetherOrNotTheirPlaceIsPinned) {
  std::uint64_t id = 0;
  for (const bool pinned : {true, false}) {
    for (const auto& [gathered, scattered] : {std::pair(1, 1), {3, 1024}, {4096, 2}}) {
      std::ranges::fill(target, std::byte{0});
      expect(++id, scattered);
      if (!pinned) far.got.pins.clear();
      lend(id, gathered);
      ASSERT_TRUE(bench.poll_until([&] { return far.got.landed.size() == id; }));
      EXPECT_TRUE(target == source);
    }
  }
}

TEST_P(RailThatLends, BothHoldsAreKeptUntilTheChunkIsFetchedAndNoLonger) {
  const auto place = expect(1);
  const auto loan = lend(1);
  poll_for_a_while(near);
  EXPECT_FALSE(loan.expired());
  EXPECT_FALSE(near.got.link->health(os::now(), false).drained);
  ASSERT_TRUE(bench.poll_until([&] { return loan.expired(); }));
  EXPECT_TRUE(place.expired());
  EXPECT_TRUE(target == source);
}

TEST_P(RailThatLends, ADroppedChunkIsReportedAndEndsItsLoan) {
  const auto loan = lend(1);
  ASSERT_TRUE(bench.poll_until([&] { return loan.expired(); }));
  EXPECT_EQ(far.got.dropped.size(), 1U);
  EXPECT_TRUE(far.got.landed.empty());
}

TEST_P(RailThatLends, PushesBackWhileNobodyFetchesAndLosesNoLoan) {
  const rail::Pins pins = pin(near, source, 1, Access::read);
  std::size_t lent = 0;
  while (lent < 10'000 && near.got.link->send_chunk({}, std::array{Bytes(source)}, 0, pins)) ++lent;
  EXPECT_LT(lent, 10'000U);
  near.rail->flush();
  EXPECT_TRUE(bench.poll_until([&] { return pins.hold.use_count() == 1; }));
  EXPECT_EQ(far.got.dropped.size(), lent);
}

TEST_P(RailThatLends, NothingLandsInAPlaceThatIsWithdrawnWhileItIsFetched) {
  expect(1, 100);
  lend(1);
  ASSERT_TRUE(bench.poll_until([&] { return !far.got.begun.empty(); }));
  const std::size_t landed = far.got.landed.size();
  far.got.link->withdraw(1);
  std::ranges::fill(target, std::byte{0});
  ASSERT_TRUE(
      bench.poll_until([&] { return landed + far.got.dropped.size() == 1 || far.got.loss; }));
  poll_for_a_while(far);
  EXPECT_TRUE(is_untouched());
  EXPECT_EQ(far.got.landed.size(), landed);
}

TEST_P(RailThatLends, AClosedLinkServesNoLoan) {
  expect(1);
  const auto loan = lend(1);
  poll_for_a_while(near);
  near.got.link->close();
  EXPECT_TRUE(loan.expired());
  ASSERT_TRUE(bench.poll_until([&] { return far.got.loss.has_value(); }));
  EXPECT_TRUE(far.got.landed.empty());
  EXPECT_TRUE(is_untouched());
}

class RailWithAFaultyRead : public RailThatLends {};

TEST_P(RailWithAFaultyRead, LosesTheLinkAndReadsOnTheNext) {
  controls().fail_requests(far_port,
                           {.status = IBV_WC_LOC_PROT_ERR, .vendor_error = 5, .only_reads = true});
  far.got.places[1] = {target};
  lend(1);
  ASSERT_TRUE(bench.poll_until([&] { return far.got.loss.has_value(); }));
  if (near.got.link != nullptr) std::exchange(near.got.link, nullptr)->close();
  far.got.loss.reset();
  ASSERT_TRUE(bench.connect());
  expect(2);
  lend(2);
  ASSERT_TRUE(bench.poll_until([&] { return !far.got.landed.empty() || far.got.loss; }));
  EXPECT_TRUE(target == source) << far.got.why_lost;
}

// The reads of one chunk are on their way, and stay there.
class RailWithHeldReads : public RailThatLends {
 protected:
  void SetUp() override {
    RailThatLends::SetUp();
    controls().hold(far_port);
    place = expect(1);
    lend(1);
    ASSERT_TRUE(bench.poll_until([&] { return !far.got.begun.empty(); }));
    ASSERT_NE(controls().counters(far_port.device).read_bytes, 0U);
  }

  void expect_nothing_lands() {
    controls().release(far_port);
    poll_for_a_while(far);
    EXPECT_TRUE(is_untouched());
    EXPECT_TRUE(far.got.landed.empty());
  }

  std::weak_ptr<const void> place;
};

TEST_P(RailWithHeldReads, WithdrawingStopsThem) {
  far.got.link->withdraw(1);
  EXPECT_TRUE(place.expired());
  expect_nothing_lands();
  EXPECT_TRUE(bench.poll_until([&] { return !far.got.dropped.empty() || far.got.loss; }));
}

TEST_P(RailWithHeldReads, ClosingTheirEndStopsThem) {
  far.got.link->close();
  EXPECT_TRUE(place.expired());
  expect_nothing_lands();
}

TEST_P(RailWithHeldReads, ClosingTheLendersEndStopsThem) {
  near.got.link->close();
  expect_nothing_lands();
  EXPECT_TRUE(bench.poll_until([&] { return far.got.loss.has_value(); }));
}

std::string name_of(const testing::TestParamInfo<std::string>& info) { return info.param; }

std::vector<std::string> modelled_kinds() {
  std::vector<std::string> kinds = rdma_kinds();
  std::erase(kinds, "device");
  return kinds;
}

INSTANTIATE_TEST_SUITE_P(Rdma, RailThatLends, testing::ValuesIn(rdma_kinds()), name_of);
INSTANTIATE_TEST_SUITE_P(Rdma, RailWithHeldReads, testing::ValuesIn(modelled_kinds()), name_of);
INSTANTIATE_TEST_SUITE_P(Rdma, RailWithAFaultyRead, testing::ValuesIn(modelled_kinds()), name_of);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RailWithAFaultyRead);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RailWithHeldReads);

}  // namespace
}  // namespace polyrail::contract
