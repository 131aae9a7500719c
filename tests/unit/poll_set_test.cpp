// Which rails, and which parts of rails, a pass polls.
#include <gtest/gtest.h>

#include <functional>
#include <optional>

#include "rail/polling.h"

namespace polyrail::rail {
namespace {

struct Deaf final : Sink {
  void on_opened(Link& /*link*/) override {}
  bool on_frame(Link& /*link*/, ConstBytes /*frame*/) override { return true; }
  void on_chunk(Link& /*link*/, Landing& /*landing*/) override {}
  void on_landed(Link& /*link*/, const Landing& /*landing*/) override {}
  void on_lost(Link& /*link*/, Loss /*loss*/, std::string_view /*why*/) override {}
};

struct Counted final : Pollable {
  Counted() : flag(*this) {}
  explicit Counted(PollFlag& of_rail) : flag(*this, of_rail) {}

  bool poll(Sink& /*sink*/) override {
    ++polls;
    during_poll();
    return false;
  }

  PollFlag flag;
  int polls = 0;
  std::function<void()> during_poll = [] {};
};

bool pass(PollSet& set) {
  Deaf sink;
  return poll_flagged(set, sink);
}

TEST(PollFlags, TakeARailsPartsAlongWhenItJoinsAndLeaves) {
  PollSet set;
  Counted rail;
  Counted other;
  Counted early(rail.flag);
  rail.flag.join(set);
  other.flag.join(set);
  Counted late(rail.flag);
  pass(set);
  EXPECT_EQ(std::tie(rail.polls, early.polls, late.polls, other.polls), std::tuple(1, 1, 1, 1));
  rail.flag.leave();
  rail.flag.leave();
  pass(set);
  EXPECT_EQ(std::tie(rail.polls, early.polls, late.polls, other.polls), std::tuple(1, 1, 1, 2));
  pass(rail.flag.set());
  EXPECT_EQ(std::tie(rail.polls, early.polls, late.polls, other.polls), std::tuple(2, 2, 2, 2));
}

TEST(PollFlags, LeaveOutALoweredFlagUntilItIsRaised) {
  Counted rail;
  Counted part(rail.flag);
  part.during_poll = [&] { part.flag.lower(); };
  for (int i = 0; i < 3; ++i) pass(rail.flag.set());
  EXPECT_EQ(part.polls, 1);
  rail.during_poll = [&] { part.flag.raise(); };
  pass(rail.flag.set());
  EXPECT_EQ(part.polls, 2) << "a flag that is raised in a pass is polled in it";
}

TEST(PollFlags, GoOnAfterAPollThatDestroysAPartOrRunsOutOfMemory) {
  Counted rail;
  std::optional<Counted> doomed(std::in_place, rail.flag);
  Counted last(rail.flag);
  rail.during_poll = [&] {
    doomed.reset();
    throw std::bad_alloc();
  };
  EXPECT_TRUE(pass(rail.flag.set()));
  EXPECT_EQ(last.polls, 1);
}

}  // namespace
}  // namespace polyrail::rail
