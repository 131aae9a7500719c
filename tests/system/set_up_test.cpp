// What becomes of a peer on the same host when setting up shared memory with it fails.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "support/path.h"
#include "support/sandbox.h"

namespace polyrail::test {
namespace {

// We dial, and `call` fails from then on, for us or for the peer.
void expect_rail_without(long call, bool for_us, const char* rail) {
  SCOPED_TRACE("system call " + std::to_string(call));
  const auto prepare = [&](Side& side, bool deny) {
    if (deny) deny_system_calls({call}, EIO);
    side.meet();
  };
  const auto dial = [&](Side& side) {
    prepare(side, for_us);
    side.send(1, small, {.level = Level::delivered});
    EXPECT_EQ(side.traffic(rail).bytes_sent, small);
    side.meet();
  };
  const auto accept = [&](Side& side) {
    prepare(side, !for_us);
    side.meet();
    side.receive(1, small);
  };
  isolated([&] { converse({.rails = "shm,tcp:lo"}, dial, accept); });
}

TEST(LocalSetUp, ThatFailsAtAnyStepFallsBackToTcp) {
  for (const long call : {SYS_memfd_create, SYS_ftruncate, SYS_sendmsg}) {
    expect_rail_without(call, true, "tcp:lo");
  }
  for (const long call : {SYS_recvmsg, SYS_fstatfs}) expect_rail_without(call, false, "tcp:lo");
}

TEST(LocalSetUp, DoesWithoutAHandleOnThePeersProcess) {
  for (const bool for_us : {true, false}) expect_rail_without(SYS_pidfd_open, for_us, "shm");
}

// Uses up this user's allowance of descriptors in flight, until the result is closed.
std::array<int, 2> crowd_the_sockets() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, 2> none{};
  EXPECT_EQ(syscall(SYS_capset, &header, none.data()), 0);  // root has no such limit
  const rlimit some{.rlim_cur = 128, .rlim_max = 128};
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &some), 0);
  std::array<int, 2> pair{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()), 0);
  const Buffer byte(1);
  while (send_with_descriptor(pair[0], byte, STDERR_FILENO) == 1) {
  }
  EXPECT_EQ(errno, ETOOMANYREFS);
  // The user's other processes share the allowance, and may give some back.
  const rlimit few{.rlim_cur = 64, .rlim_max = 64};
  EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  return pair;
}

TEST(LocalSetUp, ABurstOfNewLinksOnTheHostDoesNotPushAPeerToTcp) {
  isolated([] {
    const Config config{.rails = "shm,tcp:lo"};
    Child child = spawn(config, [](Side& side) { side.meet(); });
    const std::array<int, 2> crowd = crowd_the_sockets();
    Side side(config, child.line());
    const Request request = side.endpoint.send(side.peer, 1, {}, {.level = Level::delivered});
    EXPECT_TRUE(side.pending(request, 100ms));
    for (const int socket : crowd) close(socket);
    EXPECT_EQ(side.outcome(request), Status::ok);
    EXPECT_EQ(side.traffic("shm").links, 1U);
    side.meet();
    side.line.hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
