// A peer that still holds a KNEM cookie never reaches the memory that next has that cookie.
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "support/pages.h"
#include "system/knem/party.h"

namespace polyrail::test {
namespace {

// With no cache, the cookie of a pin that ends goes straight to the next one.
const Config cookies_reused{.spin = patience, .cache = CacheMode::off};

TEST(KnemCookie, OfARevokedRegionNeverReachesTheNextRegion) {
  run(
      [](Party& party) {
        const Remote remote = party.import();
        Buffer buffer = pattern(mib, 1);
        EXPECT_EQ(party.endpoint.path(remote, Operation::write, mib).method, "knem");
        party.meet();
        party.meet();
        EXPECT_EQ(party.outcome(party.endpoint.write(buffer, remote, 0)), Status::revoked);
        EXPECT_EQ(party.outcome(party.endpoint.read(buffer, remote, 0)), Status::revoked);
        EXPECT_TRUE(holds(buffer, 1));
        party.meet();
      },
      [](Party& party) {
        Buffer old(mib);
        Buffer newer(mib);
        Region region = party.publish(old);
        party.meet();
        EXPECT_EQ(region.revoke(patience), Status::ok);
        region = party.context.expose(newer, Access::read_write);
        party.meet();
        party.meet();
        EXPECT_TRUE(blank(old) && blank(newer));
      },
      cookies_reused);
}

TEST(KnemCookie, OutlastsAPeerThatStoppedJustBeforeUsingItOnARegion) {
  for (const bool writes : {true, false}) {
    run(
        [](Party& party) {
          Buffer old(32 * kib);
          Buffer newer = pattern(old.size(), 2);
          Region region = party.publish(old);
          party.other->await_stop();
          EXPECT_EQ(region.revoke(a_while), Status::unfenced);
          const Region next = party.context.expose(newer, Access::read_write);
          party.other->resume();
          EXPECT_EQ(region.revoke(patience), Status::ok);
          party.meet();
          EXPECT_TRUE(holds(newer, 2));
        },
        [&](Party& party) {
          const Remote remote = party.import();
          Buffer buffer(32 * kib);
          EXPECT_EQ(party.endpoint.path(remote, Operation::read, buffer.size()).method, "knem");
          before_next_knem_copy([] { raise(SIGSTOP); });
          party.finish(writes ? party.endpoint.write(buffer, remote, 0)
                              : party.endpoint.read(buffer, remote, 0));
          EXPECT_TRUE(blank(buffer));
          party.meet();
        },
        cookies_reused);
  }
}

bool is_stopped(const Child& child) {
  siginfo_t info{};
  checked(waitid(P_PID, child.pid(), &info, WSTOPPED | WNOHANG | WNOWAIT), "waitid");
  return info.si_pid != 0;
}

enum class Ending : std::uint8_t { cancel, close, destroy };

// Our peer stops just before it writes its share into our buffer, and we give the operation up.
void outlast_a_stopped_helper(bool one_sided, Ending ending) {
  SCOPED_TRACE(testing::Message() << "ending " << static_cast<int>(ending));
  run(
      [&](Party& party) {
        const Remote remote = party.import();
        (void)party.endpoint.path(remote, Operation::read, large);
        Buffer buffer(large);
        Buffer newer(large);
        party.meet();
        // A service thread declines to help with a read, so it may take more than one.
        Request request;
        await("the peer to stop", [&] {
          // We hold back, or might leave the peer nothing to claim.
          before_next_knem_copy([&] {
            const auto end = Clock::now() + (one_sided ? 200ms : patience);
            await("a claim", [&] { return is_stopped(*party.other) || Clock::now() > end; });
          });
          request = one_sided ? party.endpoint.read(buffer, remote, 0)
                              : party.endpoint.receive(party.peer, 1, buffer);
          await("a stop or an end",
                [&] { return !party.pending(request, 1ms) || is_stopped(*party.other); });
          return is_stopped(*party.other);
        });
        if (ending == Ending::cancel) party.endpoint.cancel(request, {.force = true});
        if (ending != Ending::cancel) party.endpoint.close(1ms);
        EXPECT_EQ(party.outcome(request), Status::unfenced);
        if (ending == Ending::destroy) party.endpoint = Endpoint(party.context);
        const Region next = party.context.expose(newer, Access::read_write);
        party.other->resume();
        party.meet();
        EXPECT_TRUE(blank(newer));
      },
      [&](Party& party) {
        Buffer buffer = pattern(large, 1);
        const Region region = party.publish(buffer);
        std::atomic<bool> resumed = false;
        before_next_knem_copy([&] {
          raise(SIGSTOP);
          resumed = true;
        });
        party.meet();
        if (!one_sided) party.finish(party.endpoint.send(party.peer, 1, buffer));
        await("our share", [&] { return party.endpoint.poll({}).empty() && resumed; });
        party.endpoint.close(1ms);
        party.meet();
      },
      cookies_reused);
}

TEST(KnemCookie, OutlastsAPeerThatStoppedJustBeforeHelpingWithAReceive) {
  for (const Ending ending : {Ending::cancel, Ending::close, Ending::destroy})
    outlast_a_stopped_helper(false, ending);
}

TEST(KnemCookie, OutlastsAPeerThatStoppedJustBeforeHelpingWithARead) {
  for (const Ending ending : {Ending::cancel, Ending::close, Ending::destroy})
    outlast_a_stopped_helper(true, ending);
}

}  // namespace
}  // namespace polyrail::test
