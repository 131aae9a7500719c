// The engine's own limits, made small enough to reach.
#include <gtest/gtest.h>

#include "simulation/links.h"

namespace polyrail::sim {
namespace {

using Limits = Links;

TEST_F(Limits, PostingIsBusyPastTheLimitOfOperationsUntilOneEnds) {
  constexpr std::size_t limit = 1024;
  connect({cable(gigabit)});
  b->engine.options.max_operations = limit;
  for (std::size_t i = 0; i < limit; ++i) ASSERT_TRUE(b->receive(any_peer, 1, {}));
  EXPECT_EQ(b->receive(any_peer, 1, {}).status, Status::busy);
  EXPECT_EQ(b->send(b->add(*a), 1, Bytes()).status, Status::busy);

  ASSERT_TRUE(a->send(to, 1, Bytes()));
  ASSERT_EQ(world.next_completion(*b).status, Status::ok);
  EXPECT_TRUE(b->receive(any_peer, 1, {}));
}

TEST_F(Limits, UnmatchedMessagesDoNotCountAsOperations) {
  constexpr std::size_t limit = 256;
  connect({cable(gigabit)});
  b->engine.options.max_operations = limit;
  for (std::size_t i = 0; i < 4 * limit; ++i) ASSERT_TRUE(a->send(to, 1, Bytes()));
  world.run_for(100ms);
  for (std::size_t i = 0; i < limit; ++i) ASSERT_TRUE(b->receive(any_peer, 2, {}));
}

}  // namespace
}  // namespace polyrail::sim
