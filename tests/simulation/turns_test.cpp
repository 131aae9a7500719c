// How transfers to one peer share its links, measured in virtual time.
#include <gtest/gtest.h>

#include <map>

#include "simulation/links.h"

namespace polyrail::sim {
namespace {

// The parameter is the number of cables, which have 400 Mbit/s together.
class Turns : public Links, public testing::WithParamInterface<std::size_t> {
 protected:
  Turns() {
    Kind kind = like_tcp;
    kind.max_chunk = 64 << 10;
    kind.max_bytes = 2 * kind.max_chunk;
    connect(std::vector(GetParam(), cable(rate / GetParam())), kind);
  }

  void begin(std::uint64_t tag, std::size_t size, Priority priority = Priority::normal) {
    EXPECT_TRUE(b->receive(any_peer, tag, Bytes(in).first(size)));
    EXPECT_TRUE(a->send(to, tag, Bytes(out).first(size), {.priority = priority}));
    ++open;
  }

  // Gives the time until each tag's message has arrived, over that of `unit` bytes alone.
  std::map<std::uint64_t, double> finish(std::size_t unit) {
    std::map<std::uint64_t, double> times;
    const Time start = network.now();
    for (; open != 0; --open) {
      const Completion completion = world.next_completion(*b);
      EXPECT_EQ(completion.status, Status::ok);
      times[completion.tag] = std::chrono::duration<double>(network.now() - start).count() * rate /
                              static_cast<double>(unit);
    }
    return times;
  }

  static constexpr std::uint64_t rate = 50'000'000;
};

TEST_P(Turns, AShortTransferPassesALongOne) {
  begin(1, large);
  world.run_for(20ms);
  begin(2, 40 << 10);
  EXPECT_LT(finish(large)[2], 0.2);
}

TEST_P(Turns, TransfersOfLikeSizeEndOneAfterTheOther) {
  for (std::uint64_t tag = 1; tag <= 4; ++tag) begin(tag, large);
  for (const auto& [tag, time] : finish(large)) EXPECT_NEAR(time, static_cast<double>(tag), 0.2);
}

TEST_P(Turns, EachPriorityHasEightTimesTheShareOfTheNext) {
  begin(1, large, Priority::low);
  begin(2, large, Priority::normal);
  begin(3, large, Priority::high);
  auto times = finish(large);
  EXPECT_NEAR(times[3], 73.0 / 64, 0.1);
  EXPECT_NEAR(times[2], 2 + (1.0 / 8), 0.1);
  EXPECT_NEAR(times[1], 3, 0.1);
}

TEST_P(Turns, ShortTransfersDoNotStarveALongOne) {
  begin(1, large);
  for (std::uint64_t tag = 2; tag < 200; ++tag) begin(tag, 100'000);
  EXPECT_LT(finish(large)[1], 2.3);
}

TEST_P(Turns, AnUnknownPriorityIsRefused) {
  EXPECT_EQ(a->send(to, 0, Bytes(out), {.priority = Priority{3}}).status, Status::invalid_argument);
}

INSTANTIATE_TEST_SUITE_P(Cables, Turns, testing::Values(1, 2));

}  // namespace
}  // namespace polyrail::sim
