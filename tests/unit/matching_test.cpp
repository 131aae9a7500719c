// The matcher against a plain list that is searched from the front.
#include "engine/tag/matching.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "engine/core/op_pool.h"

namespace polyrail::engine {
namespace {

class Matching : public testing::TestWithParam<int> {
 protected:
  // Odd seeds have few tags, for long queues; even ones have many, so that the tables grow.
  Key random_key(bool may_be_any) {
    const bool tagged = random() % 8 != 0;
    const auto source = static_cast<std::uint32_t>(random() % 3);
    return {.tag = tagged ? random() % (GetParam() % 2 != 0 ? 4 : 400) : 0,
            .source = may_be_any && random() % 3 == 0 ? any_source : source,
            .tagged = tagged};
  }

  std::uint64_t random_ignore(const Key& key) {
    // The later seeds use more masks than there are indexes.
    const bool many = GetParam() > 2;
    return key.tagged && random() % (many ? 2 : 6) == 0 ? random() % (many ? 40 : 4) : 0;
  }

  Op& make(const Key& key) {
    Op& op = pool.acquire();
    op.result = {.tagged = key.tagged, .peer = {.index = key.source}, .tag = key.tag};
    op.state = State::unexpected;
    model.push_back(&op);
    return op;
  }

  template <typename Test>
  Op* first_in_model(Test test) {
    const auto found = std::ranges::find_if(model, test);
    return found == model.end() ? nullptr : *found;
  }

  // What was found; or, as a cancel would, now and then any other.
  Op* take_from_model(Op* found) {
    if (!model.empty() && random() % 10 == 0) found = model[random() % model.size()];
    std::erase(model, found);
    return found;
  }

  std::mt19937_64 random{static_cast<std::uint64_t>(GetParam())};
  OpPool pool;
  std::vector<Op*> model;
};

TEST_P(Matching, AMessageTakesTheEarliestReceiveThatFits) {
  PostedReceives posted;
  List<Op, Owned> owner;
  for (int step = 0; step < 3000; ++step) {
    Op& receive = make(random_key(true));
    receive.ignore = random_ignore(key_of(receive));
    posted.add(receive, owner);
    const Key message = random_key(false);
    Op* const expected =
        first_in_model([&](Op* op) { return fits(key_of(*op), op->ignore, message); });
    ASSERT_EQ(posted.find(message), expected);
    if (Op* const taken = take_from_model(expected)) posted.remove(*taken);
  }
}

TEST_P(Matching, AReceiveTakesTheEarliestMessageThatFits) {
  UnexpectedMessages unexpected;

  for (int step = 0; step < 3000; ++step) {
    Op& message = make(random_key(false));
    unexpected.add(message);

    const Key wanted = random_key(true);
    const std::uint64_t ignore = random_ignore(wanted);
    Op* const expected = first_in_model([&](Op* op) { return fits(wanted, ignore, key_of(*op)); });

    ASSERT_EQ(unexpected.find(wanted, ignore), expected);
    if (Op* const taken = take_from_model(expected)) unexpected.remove(*taken);
    // Now and then most are taken, which makes it number the rest afresh.
    for (; step % 700 == 699 && model.size() > 12; model.pop_back())
      unexpected.remove(*model.back());
    ASSERT_EQ(unexpected.size(), model.size());
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Matching, testing::Range(1, 5));

}  // namespace
}  // namespace polyrail::engine
