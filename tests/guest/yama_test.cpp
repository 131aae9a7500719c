// Two ranks of an ordinary user, under the kernel's own Yama.
#include <gtest/gtest.h>
#include <sys/prctl.h>

#include <fstream>
#include <optional>

#include "guest/cables.h"
#include "support/inspect.h"

namespace polyrail::test {
namespace {

void set_scope(int scope) {
  need_guest();
  ASSERT_TRUE(std::ofstream("/proc/sys/kernel/yama/ptrace_scope") << scope << std::flush);
}

// With no `ptracer`, the setting keeps its default.
void expect_between_siblings(int scope, std::optional<bool> ptracer, bool direct) {
  const auto play = [&](Line& line) {
    Side side({.rails = "shm", .shm_copy = ShmCopy::attach, .shm_ptracer = ptracer}, line);
    const CapturedLog log;
    side.greet();
    const Buffer buffer = pattern(mib, 1);
    for (int round = 0; round < 2; ++round) {
      const Request request = side.endpoint.send(side.peer, 1, buffer);
      side.receive(1, mib);
      EXPECT_EQ(side.outcome(request), Status::ok);
    }
    EXPECT_EQ(side.traffic("shm").bytes_direct, direct ? 4 * mib : 0);
    EXPECT_EQ(log.lines_with("ptrace_scope"), direct ? 0U : 1U);
    EXPECT_EQ(log.lines_with("POLYRAIL_SHM_PTRACER"), !direct && scope == 1 ? 1U : 0U);
    line.hang_up();
  };
  set_scope(scope);
  isolated([&] {
    checked(setuid(1001), "setuid");
    checked(prctl(PR_SET_DUMPABLE, 1), "prctl");  // as after starting a program
    auto lines = Line::make_pair();
    const Child first([&](Line&) { play(lines.first); });
    const Child second([&](Line&) { play(lines.second); });
  });
  set_scope(0);
}

TEST(Yama, AllowsDirectCopiesOnlyWhereAPtracerMayBeNamed) {
  expect_between_siblings(1, true, true);
  expect_between_siblings(1, std::nullopt, false);
  expect_between_siblings(2, true, false);
}

}  // namespace
}  // namespace polyrail::test
