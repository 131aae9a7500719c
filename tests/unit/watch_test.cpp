#include "runtime/watch.h"

#include <gtest/gtest.h>

namespace polyrail::runtime {
namespace {

using namespace std::chrono_literals;

class Watching : public testing::Test {
 protected:
  Watching() { watch.restart(now, false); }

  // Lets the owner make so many passes until the next look. Returns how long the one after is off.
  Duration look_after(int passes) {
    for (int i = 0; i < passes; ++i) std::ignore = watch.count_pass();
    now = watch.next_look();
    EXPECT_EQ(watch.look(now, false).away, passes == 0);
    return watch.next_look() - now;
  }

  Watch watch;
  Time now = 1s;
};

TEST_F(Watching, AnOwnerThatPollsNowAndThenIsLeftAloneUntilAPeerWaits) {
  EXPECT_EQ(look_after(2), 5ms);
  watch.note_demand();
  EXPECT_EQ(look_after(2), 100us);
  EXPECT_EQ(look_after(0), 100us);
}

TEST_F(Watching, AnOwnerThatKeepsPollingIsLeftAlone) {
  watch.note_demand();
  EXPECT_EQ(look_after(1000), 5ms);
}

TEST_F(Watching, AnOwnerWhosePassesAreLongIsLeftAlone) {
  watch.note_demand();
  watch.note_inside(now);
  EXPECT_EQ(look_after(2), 5ms);
}

TEST_F(Watching, ADemandIsForgotten) {
  watch.note_demand();
  while (now < 1s + 60ms) look_after(1);
  EXPECT_EQ(look_after(1), 5ms);
}

TEST_F(Watching, WorkThatIsLeftIsTakenOverWithinAMillisecond) {
  const Time at = watch.hurry(now).value_or(never);
  EXPECT_LT(at - now, 1ms);
  EXPECT_TRUE(watch.is_hurried());
  EXPECT_TRUE(watch.look(at, true).away);
  EXPECT_FALSE(watch.is_hurried());
}

TEST_F(Watching, AnOwnerThatKeepsPollingNeverLetsTheTimerExpire) {
  Time at = watch.hurry(now).value_or(never);
  int settings = 0;
  for (const Time end = now + 100ms; now < end; now += 10us) {
    ASSERT_LT(now, at);
    ASSERT_LT(at - now, 1ms);
    std::ignore = watch.count_pass();
    ASSERT_FALSE(watch.is_hurried());
    const std::optional<Time> later = watch.hurry(now);
    settings += later ? 1 : 0;
    at = later.value_or(at);
  }
  EXPECT_LE(settings, 250);
}

TEST_F(Watching, AnOwnerThatLeavesAfterAFewPassesIsNoticedByTheNextExpiry) {
  const Time at = watch.hurry(now).value_or(never);
  std::ignore = watch.count_pass();
  const Watch::Finding first = watch.look(at, true);
  EXPECT_FALSE(first.away);
  const Time again = first.timer.value_or(never);
  ASSERT_LE(again - at, 400us);
  EXPECT_TRUE(watch.look(again, true).away);
}

TEST_F(Watching, TheTimerRestsOnceNoWorkHasBeenLeftForAWhile) {
  ASSERT_TRUE(watch.hurry(now));
  std::ignore = watch.count_pass();
  EXPECT_TRUE(watch.put_off(now + 4ms));
  EXPECT_FALSE(watch.put_off(now + 6ms));
  EXPECT_TRUE(watch.look(now + 6ms, true).timer);
  EXPECT_FALSE(watch.look(now + 7ms, true).timer);
}

}  // namespace
}  // namespace polyrail::runtime
