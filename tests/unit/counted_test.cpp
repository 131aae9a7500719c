// An object lasts for exactly as long as one of its owners does.
#include "base/counted.h"

#include <gtest/gtest.h>

#include <memory>
#include <utility>

namespace polyrail {
namespace {

using CountedToken = Counted<std::shared_ptr<int>>;

TEST(Counted, TheLastOwnerDestroysTheObject) {
  CountedToken first = CountedToken::make();
  *first = std::make_shared<int>(7);
  const std::weak_ptr<int> watch = *first;

  CountedToken copy = first;
  first = {};
  EXPECT_FALSE(first);
  CountedToken moved = std::move(copy);
  copy = {};
  ASSERT_FALSE(watch.expired());
  EXPECT_EQ(**moved, 7);

  moved = CountedToken::make();
  EXPECT_TRUE(watch.expired());
}

}  // namespace
}  // namespace polyrail
