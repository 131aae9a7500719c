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
    EXPECT_EQ(watch.look(now), passes == 0);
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

}  // namespace
}  // namespace polyrail::runtime
