// The names of statuses, and the Error that carries one.
#include <gtest/gtest.h>
#include <polyrail/status.h>

#include <set>
#include <string>

namespace polyrail {
namespace {

TEST(StatusName, IsTheEnumerator) {
  EXPECT_STREQ(to_string(Status::ok), "ok");
  EXPECT_STREQ(to_string(Status::peer_dead), "peer_dead");
  EXPECT_STREQ(to_string(Status::forked), "forked");
}

TEST(StatusName, IsDifferentForEveryStatus) {
  std::set<std::string> names{"unknown"};
  for (int value = 0; value <= static_cast<int>(Status::forked); ++value) {
    EXPECT_TRUE(names.insert(to_string(static_cast<Status>(value))).second) << value;
  }
}

TEST(StatusName, ExistsForAValueFromALaterRelease) {
  EXPECT_STREQ(to_string(static_cast<Status>(60000)), "unknown");
}

}  // namespace
}  // namespace polyrail
