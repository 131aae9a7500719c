#include "job.h"

#include <gtest/gtest.h>

#include "os/launcher.h"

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

TEST(Launcher, TellsHowManyRanksShareTheHost) {
  setenv("SLURM_STEP_TASKS_PER_NODE", "8(x3),7", 1);
  setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "0", 1);
  EXPECT_EQ(os::launcher_local_ranks(), 8U);
  setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4", 1);
  EXPECT_EQ(os::launcher_local_ranks(), 4U);
  unsetenv("SLURM_STEP_TASKS_PER_NODE");
  unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
  EXPECT_EQ(os::launcher_local_ranks(), 1U);
}

}  // namespace
}  // namespace polyrail::frontends
