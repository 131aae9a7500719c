#include "rail/shm/copy_chooser.h"

#include <gtest/gtest.h>

#include <deque>

namespace polyrail::rail::shm {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

// A window of transfers that end in order, each after as long as its way takes.
class Chooser : public testing::TestWithParam<std::size_t> {
 protected:
  // Returns the time taken over the least possible.
  double run(int transfers, double attach_rate, double bounce_rate) {
    const Time start = now;
    for (int i = 0; i < transfers; ++i) {
      while (window.size() < GetParam()) {
        const std::optional<Way> passed = chooser.pass(mebibyte);
        window.emplace_back(passed ? *passed : chooser.begin(mebibyte, now), !passed);
      }
      const auto [way, timed] = window.front();
      window.pop_front();
      now += Duration(static_cast<long>(mebibyte / (way == Way::one ? attach_rate : bounce_rate)));
      if (timed) chooser.end(mebibyte, way, now);
      if (window.empty()) now += idle;
    }
    const double least = transfers * (mebibyte / std::max(attach_rate, bounce_rate));
    const Duration idled = GetParam() == 1 ? transfers * idle : Duration{};
    return static_cast<double>((now - start - idled).count()) / least;
  }

  static constexpr Duration idle = std::chrono::milliseconds(3);
  CopyChooser chooser{Way::one, Way::one};
  std::deque<std::pair<Way, bool>> window;
  Time now{};
};

TEST_P(Chooser, TrialsOfASlowerWayCostLittle) { EXPECT_LT(run(100'000, 20, 5), 1.02); }

TEST_P(Chooser, AWrongGuessIsSoonPutRight) {
  run(6 * static_cast<int>(8 + GetParam()), 10, 15);
  EXPECT_LT(run(100, 10, 15), 1.02);
}

TEST_P(Chooser, FindsTheFasterWayAndFollowsAChange) {
  run(10'000, 10, 15);
  EXPECT_LT(run(50'000, 10, 15), 1.02);
  run(10'000, 10, 3);
  EXPECT_LT(run(50'000, 10, 3), 1.02);
}

TEST(Choosing, AWayIsNotJudgedByItsFirstTransfers) {
  constexpr std::size_t size = 20 * mebibyte;
  CopyChooser chooser{Way::one, Way::one};
  Time now{};
  for (int others = 0; !chooser.pass(size);) {
    const Way way = chooser.begin(size, now);
    now += std::chrono::milliseconds(way == Way::one ? 2 : ++others <= 2 ? 5 : 1);
    chooser.end(size, way, now);
  }
  EXPECT_EQ(chooser.pass(size), Way::other);
}

INSTANTIATE_TEST_SUITE_P(Windows, Chooser, testing::Values(1, 64));

}  // namespace
}  // namespace polyrail::rail::shm
