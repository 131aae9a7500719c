// Peers that die at the worst moment.
#include <sys/mman.h>
#include <sys/prctl.h>

#include <csignal>

#include "system/field/field.h"

namespace polyrail::test {
namespace {

// The process dies where it touches this page: in the middle of a copy, and with no core dump.
void die_at(std::byte* page) {
  checked(prctl(PR_SET_DUMPABLE, 0), "prctl");
  std::signal(SIGSEGV, SIG_DFL);  // a sanitizer would report it
  checked(mprotect(page, 4 * kib, PROT_NONE), "mprotect");
}

struct Moment {
  const char* name;
  ShmCopy copy;
  std::size_t size;
  std::size_t fatal_offset;
  bool victim_sends;

  friend void PrintTo(const Moment& moment, std::ostream* out) { *out << moment.name; }
};

// A receiver copies from the front, and so always gets to the first piece.
constexpr std::array moments{
    Moment{"writing_a_frame", ShmCopy::bounce, 12 * kib, 8 * kib, true},
    Moment{"writing_a_chunk", ShmCopy::bounce, large, mib + (8 * kib), true},
    Moment{"reading_a_chunk", ShmCopy::bounce, large, mib + (8 * kib), false},
    Moment{"sharing_a_copy", ShmCopy::attach, large, 8 * kib, false}};

using Dying = testing::TestWithParam<Moment>;
INSTANTIATE_TEST_SUITE_P(, Dying, testing::ValuesIn(moments), testing::PrintToStringParamName());

TEST_P(Dying, ALocalPeerFailsAloneAndLeavesNoHalfMessage) {
  const Moment moment = GetParam();
  const Config config{.rails = no_devices.rails, .shm_copy = moment.copy};
  const auto transfer = [&](Side& side, bool sends, Bytes buffer) {
    return sends ? side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched})
                 : side.endpoint.receive(side.peer, 1, buffer);
  };
  isolated([&] {
    Child victim_child([&](Line& line) {
      HostSide side(Context(config), {}, line);
      const Memory memory = side.context.allocate(moment.size);
      side.greet();
      die_at(&memory.bytes()[moment.fatal_offset]);
      side.finish(transfer(side, moment.victim_sends, memory.bytes()));
      ADD_FAILURE() << "the victim outlived its copy";
    });
    Child other_child = spawn(config, [](Side& side) {
      side.greet();
      side.meet();
      side.send(2, large);
    });
    HostSide victim(Context(config), {}, victim_child.line());
    Side other = victim.beside(other_child.line());
    victim.greet();
    other.greet();
    const Memory memory = victim.context.allocate(moment.size);
    Buffer buffer(large);
    const Request from_any = victim.endpoint.receive(any_peer, 2, buffer);
    const Request doomed = transfer(victim, !moment.victim_sends, memory.bytes());
    EXPECT_EQ(victim.outcome(doomed), Status::peer_dead);
    victim_child.await_death(SIGSEGV);
    other.meet();
    EXPECT_EQ(other.outcome(from_any), Status::ok);
    EXPECT_TRUE(holds(buffer, 2));
    other.line.hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
