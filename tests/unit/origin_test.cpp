#include "wire/origin.h"

#include <gtest/gtest.h>

namespace polyrail::wire {
namespace {

TEST(Origin, NamesOnlyWhatWasTold) {
  EXPECT_EQ(to_string(Origin{.rank = 0, .pid = 42, .host = {"node7"}}),
            "rank 0, host node7, pid 42");
  EXPECT_EQ(to_string(Origin{.pid = 42, .host = {"node7"}}), "host node7, pid 42");
  EXPECT_EQ(to_string(Origin{}), "");
}

TEST(Origin, AHostNameStaysPlainTextAndNeedsNoZero) {
  EXPECT_EQ(to_string(Origin{.host = {"a\n\x1b{}\xff"}}), "host a\\x0a\\x1b{}\\xff");
  Origin full;
  full.host.fill('h');
  EXPECT_EQ(to_string(full), "host " + std::string(64, 'h'));
}

}  // namespace
}  // namespace polyrail::wire
