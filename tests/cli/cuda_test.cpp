// `perf --memory cuda`, on the model of the driver.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>
#include <tuple>

#include "command.h"

namespace polyrail::cli {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class CliCuda : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(, CliCuda, testing::Values("cuda_ipc", "shm", "tcp:lo"),
                         [](const auto& test) {
                           return test.param.substr(0, test.param.find(':'));
                         });

TEST_P(CliCuda, EachTestVerifiesItsBytesAndCountsThemOnItsRail) {
  for (const auto& [test, small, transfers] : {std::tuple{"latency", "8", 2},
                                               {"bandwidth", "0,300", 1},
                                               {"write", "8", 1},
                                               {"read --target idle", "8", 1},
                                               {"pages --pages 6", "100", 6}}) {
    SCOPED_TRACE(test);
    const Outcome outcome =
        run(std::string("perf ") + test + " --memory cuda --verify --iterations 5 --window 2" +
                " --json --size " + small + ",40001 --rails " + GetParam(),
            with_cuda_model());
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(outcome.err, "");
    const auto last = nlohmann::json::parse(outcome.out.substr(outcome.out.rfind("\n{")));
    EXPECT_EQ(last.at("verified"), true);
    std::uint64_t counted = 0;
    for (const auto& rail : last.at("rails")) {
      if (rail.at("name") == GetParam()) counted = rail.at("bytes");
    }
    EXPECT_EQ(counted, 5U * 40001 * transfers);
  }
}

TEST(CliCudaTable, NamesTheMemoryAndTheMethod) {
  const std::string arguments = "perf write --memory cuda --size 64K --iterations 3 --rails ";
  EXPECT_THAT(run(arguments + "cuda_ipc", with_cuda_model()).out,
              AllOf(HasSubstr(", GPU memory"), HasSubstr(" ipc     cuda_ipc")));
  EXPECT_THAT(run(arguments + "tcp:lo", with_cuda_model()).out, HasSubstr(" staged  tcp:lo"));
}

TEST(CliCudaErrors, SayWhatIsMissing) {
  for (const auto& [arguments, variable, complaint] :
       {std::tuple{"write --size 1T", "CUDA_VISIBLE_DEVICES=0", "not enough GPU memory for 1 TiB"},
        {"write", "CUDA_VISIBLE_DEVICES=", "cuInit gave CUDA_ERROR_NO_DEVICE"},
        {"atomic", "CUDA_VISIBLE_DEVICES=0", "atomics need host memory"}}) {
    const Outcome outcome =
        run(std::string("perf --memory cuda ") + arguments, with_cuda_model({variable}));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(complaint));
  }
}

TEST(CliCudaErrors, AListenerWithoutAGpuTellsItsClient) {
  Command listener{"perf --listen 127.0.0.1:0", {.environment = {"CUDA_VISIBLE_DEVICES="}}};
  const Outcome outcome =
      run("perf write --memory cuda --connect " + place_of(listener), with_cuda_model());
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("listener"), HasSubstr("GPU")));
  EXPECT_EQ(listener.finish().status, 1);
}

}  // namespace
}  // namespace polyrail::cli
