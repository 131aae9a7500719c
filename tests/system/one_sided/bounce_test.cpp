// Reads and writes of ordinary memory that take the ring while their target polls. They must still
// need nothing of it.
#include <thread>

#include "party.h"

namespace polyrail::test {
namespace {

// Such a transfer is pushed whole, or else copied directly within its call.
constexpr std::size_t size = 100'007;

class Bouncing : public WayTest {
 protected:
  // The first transfers of a kind take the ring, if the target is polling. A target that has lost
  // its core for a while is taken to be away.
  static void await_bounce(Party& me, const std::function<Request()>& post) {
    await("a transfer through the ring", [&] {
      const std::uint64_t before = me.traffic("shm").bytes_direct;
      EXPECT_EQ(me.completion_of(post()), Status::ok);
      return me.traffic("shm").bytes_direct == before;
    });
  }
  // Stops the target, and posts an operation that bounces: nothing of it is copied in its call.
  static Request post_to_stopped(Party& me, Other& owner, const std::function<Request()>& post) {
    Request request;
    await("a target that is stopped while it polls", [&] {
      owner([](Party&) {});
      owner.process->stop();
      const std::uint64_t before = me.traffic("shm").bytes_direct;
      request = post();
      if (me.traffic("shm").bytes_direct == before) return true;
      EXPECT_EQ(me.completion_of(request), Status::ok);
      owner.process->resume();
      return false;
    });
    return request;
  }
  static RegionCounts counts(Other& owner, const Target& target) {
    return owner([region = target.region](Party&) { return region->counts(); });
  }
};
INSTANTIATE_TEST_SUITE_P(, Bouncing, testing::Values(Way{Route::automatic, true}),
                         testing::PrintToStringParamName());

// The initiator's own traffic is no sign that the target moves.
TEST_P(Bouncing, AWriteToAStoppedTargetEndsOnceAndLandsNoMore) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size, {.counted = true});
    const Bytes source = me.buffer(size, 1);
    std::uint64_t writes = counts(owner, target).writes;
    std::uint64_t notifications = 0;
    const auto write = [&] {
      ++writes;
      return me.endpoint.write(source, target.remote, 0, {.notify = notifications++});
    };
    await_bounce(me, write);

    const Request request = post_to_stopped(me, owner, write);
    Status status = Status::timed_out;
    await("the write", [&] {
      EXPECT_EQ(me.endpoint.inject(owner.peer, 1, source.first(1)), Status::ok);
      return (status = me.endpoint.wait(request, 5ms).status) != Status::timed_out;
    });
    EXPECT_EQ(status, Status::ok);
    std::ranges::copy(pattern(size, 2), source.begin());
    EXPECT_EQ(me.completion_of(write()), Status::ok);
    owner.process->resume();

    for (std::uint64_t value = 0; value < notifications; ++value)
      EXPECT_EQ(owner([](Party& party) { return party.next().data; }), value);
    EXPECT_TRUE(owner.idle());
    EXPECT_TRUE(owner.holds(target.bytes, 2));
    EXPECT_EQ(counts(owner, target).writes, writes);
  });
}

TEST_P(Bouncing, AReadFromAStoppedTargetEndsOnceAndLandsNoMore) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    owner.fill(target.bytes, 1);
    const Bytes into = me.buffer(size);
    const auto read = [&] { return me.endpoint.read(into, target.remote, 0); };
    await_bounce(me, read);
    EXPECT_TRUE(owner.equals(target.bytes, into));

    owner.fill(target.bytes, 2);
    EXPECT_EQ(me.completion_of(post_to_stopped(me, owner, read)), Status::ok);
    EXPECT_TRUE(std::ranges::equal(into, pattern(size, 2)));
    std::ranges::fill(into, std::byte{});
    owner.process->resume();

    EXPECT_TRUE(owner.idle());
    owner.expect_usable();
    EXPECT_EQ(std::ranges::count(into, std::byte{}), size);
  });
}

TEST_P(Bouncing, AWriteToAStoppedTargetIsCancelledForGood) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    const Bytes source = me.buffer(size);
    std::uint64_t seed = 0;
    const auto write = [&] {
      std::ranges::copy(pattern(size, ++seed), source.begin());
      return me.endpoint.write(source, target.remote, 0);
    };
    await_bounce(me, write);

    // A process that loses its core for long finds the write taken back and done.
    const Request request = post_to_stopped(me, owner, write);
    const bool in_time = me.endpoint.cancel(request) == Status::ok;
    EXPECT_EQ(me.completion_of(request), in_time ? Status::cancelled : Status::ok);
    owner.process->resume();

    EXPECT_TRUE(owner.idle());
    EXPECT_TRUE(owner.holds(target.bytes, in_time ? seed - 1 : seed));
  });
}

TEST_P(Bouncing, SoDoesOneJustTooLongToTravelInItsRequest) {
  run([](Party& me, Other& owner) {
    constexpr std::size_t shorter = 15'001;
    const Target target = owner.expose_and_use(shorter);
    const Bytes source = me.buffer(shorter, 1);
    const auto write = [&] { return me.endpoint.write(source, target.remote, 0); };
    await_bounce(me, write);
    EXPECT_TRUE(owner.holds(target.bytes, 1));

    std::ranges::copy(pattern(shorter, 2), source.begin());
    EXPECT_EQ(me.completion_of(post_to_stopped(me, owner, write)), Status::ok);
    owner.process->resume();
    EXPECT_TRUE(owner.holds(target.bytes, 2));
  });
}

TEST_P(Bouncing, ALongOneStartsAgainOnceItsTargetIsBack) {
  run([](Party& me, Other& owner) {
    constexpr std::size_t longer = std::size_t{96} << 20U;
    const Target target = owner.expose_and_use(longer, {.counted = true});
    const Bytes source = me.buffer(longer, 1);
    std::uint64_t writes = counts(owner, target).writes;
    await("a write that was copied directly, and then bounced", [&] {
      // The target is asleep when the write starts, and its invitation wakes it.
      owner.start([](Party& party) { return party.next().data; });
      std::this_thread::sleep_for(20ms);
      const std::uint64_t before = me.traffic("shm").bytes_direct;
      const Request request = me.endpoint.write(source, target.remote, 0, {.notify = ++writes});
      EXPECT_EQ(me.completion_of(request), Status::ok);
      EXPECT_EQ(owner.join<std::uint64_t>(), writes);
      return me.traffic("shm").bytes_direct == before;
    });
    EXPECT_TRUE(owner.holds(target.bytes, 1));
    EXPECT_EQ(counts(owner, target).writes, writes);
  });
}

using RingOnly = Bouncing;
INSTANTIATE_TEST_SUITE_P(, RingOnly, testing::Values(Way{Route::bounce, true}),
                         testing::PrintToStringParamName());

TEST_P(RingOnly, AWriteFollowsItsRequestAndIsStillCancelledForGood) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    const Bytes source = me.buffer(size, 1);
    const auto write = [&] { return me.endpoint.write(source, target.remote, 0); };
    ASSERT_EQ(me.completion_of(write()), Status::ok);

    owner.process->stop();
    std::ranges::copy(pattern(size, 2), source.begin());
    const Request cancelled = write();
    EXPECT_EQ(me.endpoint.cancel(cancelled), Status::ok);
    EXPECT_EQ(me.completion_of(cancelled), Status::cancelled);
    owner.process->resume();
    EXPECT_TRUE(owner.idle());
    EXPECT_TRUE(owner.holds(target.bytes, 1));

    // What lands is what the buffer held during the call.
    owner.process->stop();
    const Request pushed = write();
    std::ranges::copy(pattern(size, 3), source.begin());
    owner.process->resume();
    EXPECT_EQ(me.completion_of(pushed), Status::ok);
    EXPECT_TRUE(owner.holds(target.bytes, 2));
  });
}

}  // namespace
}  // namespace polyrail::test
