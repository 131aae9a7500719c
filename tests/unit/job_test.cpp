#include "job.h"

#include <gtest/gtest.h>

namespace polyrail::frontends {
namespace {

TEST(JobConfig, GivesWayToEachVariableThatIsNotBlank) {
  setenv("POLYRAIL_PEER_TIMEOUT", " ", 1);
  setenv("POLYRAIL_FETCH_UNMATCHED", "0", 1);
  EXPECT_EQ(job_config().peer_timeout, std::chrono::minutes(15));
  EXPECT_FALSE(job_config().fetch_unmatched);

  setenv("POLYRAIL_PEER_TIMEOUT", "3s", 1);
  unsetenv("POLYRAIL_FETCH_UNMATCHED");
  EXPECT_FALSE(job_config().peer_timeout);
  EXPECT_EQ(job_config().fetch_unmatched, 65536U);
  unsetenv("POLYRAIL_PEER_TIMEOUT");
}

}  // namespace
}  // namespace polyrail::frontends
