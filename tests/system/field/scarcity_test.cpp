// A process that is short of memory, descriptors or rights goes on, or says what it lacks.
#include <gmock/gmock.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <list>

#include "rail/shm/segment.h"
#include "support/inspect.h"
#include "support/sandbox.h"
#include "system/field/field.h"

namespace polyrail::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(ShortOfMemory, ATinyOrReadOnlyDevShmMakesNoDifference) {
  for (const unsigned long flags : {0UL, static_cast<unsigned long>(MS_RDONLY)}) {
    isolated([&] {
      hide("/dev/shm", "size=4k", flags);
      play_both(no_devices, [](HostSide& side) {
        EXPECT_GT(exercise(side), 0U);
        expect_only(side, "shm");
      });
    });
  }
}

const std::string segment_size = std::to_string(rail::shm::segment_bytes(256 * kib)) + " bytes";

// We dial once `restrict` has run, and the peer only answers. Expects TCP, and returns the log.
std::string fall_back(const std::function<void()>& restrict) {
  Child child = spawn(no_devices, [](Side& side) {
    side.meet();
    side.receive(1, small);
  });
  restrict();
  Side side(no_devices, child.line());
  const CapturedLog log;
  side.send(1, small, {.level = Level::delivered});
  expect_only(side, "tcp:lo");
  side.meet();
  side.line.hang_up();
  return log.text();
}

// Shared memory is a file, and the kernel kills a process that makes one beyond the limit.
TEST(ShortOfMemory, ALimitOnFileSizeIsNamedAndKillsNobody) {
  isolated([] {
    // Where the test's own output is a file, it may be longer already.
    const CapturedLog outer;
    const std::string log = fall_back([] { set_limit(RLIMIT_FSIZE, 64 * kib); });
    set_limit(RLIMIT_FSIZE, 0);
    const RailInfo shm = Context({.log = LogLevel::off}).rails().front();
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    EXPECT_THAT(log, AllOf(HasSubstr(segment_size), HasSubstr("ulimit -f")));
    EXPECT_FALSE(shm.available);
    EXPECT_THAT(shm.detail, HasSubstr("ulimit -f"));
  });
}

// A kernel that does not overcommit refuses a page at its first use, with SIGBUS, unless the pages
// were asked for beforehand.
void run_out_of_committed_memory() {
  fake_file("/proc/sys/vm/overcommit_memory", "2\n");
  deny_system_calls({SYS_fallocate}, ENOSPC);
}

std::size_t resident_shared_bytes() {
  std::ifstream status("/proc/self/smaps");
  std::size_t total = 0;
  bool ours = false;
  for (std::string line; std::getline(status, line);) {
    ours |= line.find("/memfd:polyrail") != std::string::npos;
    if (line.starts_with("Rss:") && std::exchange(ours, false)) total += std::stoul(line.substr(4));
  }
  return total * kib;
}

TEST(ShortOfMemory, WithoutOvercommitNoPageIsUsedThatWasNotGranted) {
  isolated([] {
    EXPECT_THAT(fall_back(run_out_of_committed_memory), HasSubstr(segment_size));
    const Context context(no_devices);
    EXPECT_THAT(error_of([&] { std::ignore = context.allocate(mib); }), HasSubstr("1048576 bytes"));
    Buffer buffer(small);
    const Region region = context.expose(buffer, Access::read);
    EXPECT_EQ(resident_shared_bytes(), 0U);
  });
}

TEST(ShortOfMemory, AnAllocationBeyondTheControlGroupsLimitNamesBoth) {
  struct Layout {
    const char* membership;
    const char* folder;
    const char* file;
  };
  // A job's step in each version, and a container that sees only its own group.
  for (const Layout layout :
       {Layout{"0::/job/step\n", "/job", "/memory.max"},
        Layout{"5:cpu:/\n4:memory:/job/step\n0::/\n", "/memory/job", "/memory.limit_in_bytes"},
        Layout{"0::/\n", "", "/memory.max"}}) {
    isolated([&] {
      const std::string folder = std::string("/sys/fs/cgroup") + layout.folder;
      hide("/sys/fs/cgroup");
      std::filesystem::create_directories(folder + "/step");
      write_text(folder + "/step/memory.max", "max\n");
      write_text(folder + layout.file, "67108864\n");
      write_text(folder + "/memory.swap.max", "0\n");
      write_text(folder + "/memory.memsw.limit_in_bytes", "67108864\n");
      fake_file("/proc/self/cgroup", layout.membership);
      const Context context(no_devices);
      const CapturedLog log;
      EXPECT_EQ(context.allocate(64 * mib).bytes().size(), 64 * mib);
      EXPECT_EQ(log.text(), "");
      EXPECT_EQ(context.allocate(65 * mib).bytes().size(), 65 * mib);
      EXPECT_THAT(log.text(), AllOf(HasSubstr("68157440 bytes"), HasSubstr("67108864")));
    });
  }
}

PATH_SUITE(Unprivileged, each_rail);

TEST_P(Unprivileged, AUserWithNothingToLockAnd64DescriptorsServesTenPeers) {
  on_path([&] {
    limit_locked_memory(0);
    become_user(1001);
    deny_system_calls({SYS_userfaultfd}, EPERM);
    set_limit(RLIMIT_NOFILE, 64);
    std::list<Child> children;
    // Each takes three of the library's descriptors, and one of the test's.
    for (int i = 0; i < (sanitized ? 3 : 10); ++i) {
      children.emplace_back([&](Line& line) {
        HostSide side(Context(config), {}, line);
        exercise(side);
        line.hang_up();
      });
    }
    const CapturedLog log;
    const Context context(config);
    const auto endpoint = std::make_shared<Endpoint>(context);
    for (Child& child : children) {
      HostSide side(endpoint, context, child.line());
      exercise(side);
      expect_only(side, rail());
    }
    EXPECT_EQ(log.lines_with("limit"), 0U);
    for (Child& child : children) child.line().hang_up();
  });
}

// Holds all the descriptors that this process can have, but for `spare`.
std::vector<Descriptor> use_up_descriptors(std::size_t spare) {
  std::vector<Descriptor> held;
  for (int fd = 0; (fd = dup(STDIN_FILENO)) >= 0;) held.emplace_back(fd, "dup");
  held.resize(held.size() - spare);
  return held;
}

constexpr const char* the_limit = "the open-file limit is 64";

PATH_SUITE(AtTheOpenFileLimit, each_rail);

// With one to spare, a caller over shm could be accepted, but its memory could not be received.
TEST_P(AtTheOpenFileLimit, ACallerWaitsWhileOthersGoOnAndNothingSpins) {
  for (const std::size_t spare : {0, 1}) {
    on_path([&] {
      Child old_child = spawn(config, [](Side& side) {
        side.meet();
        side.receive(1, large);
      });
      Child new_child = spawn(config, [](Side& side) {
        side.meet();
        side.send(2, small, {.level = Level::delivered});
        expect_only(side, rail());
      });
      set_limit(RLIMIT_NOFILE, 64);
      Side old_peer(config, old_child.line());
      Side new_peer = old_peer.beside(new_child.line());
      // Only we dial, or the link that lost would give a descriptor back later.
      old_peer.send(3, 0, {.level = Level::delivered});
      old_peer.meet();
      const CapturedLog log;
      Buffer buffer(small);
      const Request request = old_peer.endpoint.receive(any_peer, 2, buffer);
      {
        const std::vector<Descriptor> held = use_up_descriptors(spare);
        new_peer.meet();
        await("a warning", [&] { return log.lines_with(the_limit) != 0; });
        old_peer.send(1, large);
        const auto before = processor_time();
        EXPECT_TRUE(new_peer.pending(request, 300ms));
        EXPECT_LT(processor_time() - before, 100ms);
      }
      EXPECT_EQ(new_peer.outcome(request), Status::ok);
      EXPECT_EQ(log.lines_with(the_limit), 1U);
      old_peer.line.hang_up();
      new_peer.line.hang_up();
    });
  }
}

TEST_P(AtTheOpenFileLimit, APeerThatCannotBeDialledFailsWithTheLimitNamed) {
  config.peer_timeout = 200ms;
  on_path([&] {
    Child child = spawn(config, [](Side&) {});
    set_limit(RLIMIT_NOFILE, 64);
    Side side(config, child.line());
    const Context context(config);
    {
      const std::vector<Descriptor> held = use_up_descriptors(0);
      EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, {})), Status::peer_unreachable);
      EXPECT_THAT(side.endpoint.peer_info(side.peer).detail, HasSubstr(the_limit));
      EXPECT_THAT(error_of([&] { Endpoint{context}; }), HasSubstr(the_limit));
      EXPECT_THAT(error_of([&] { std::ignore = context.allocate(mib); }), HasSubstr(the_limit));
    }
    side.peer = side.endpoint.add_peer(side.peer_address);
    side.send(1, small, {.level = Level::delivered});
    side.line.hang_up();
  });
}

TEST(WithAnotherBootId, APeerThatCannotBeLookedForIsNotTakenForDead) {
  isolated([] {
    Child child([](Line& line) {
      fake_file("/proc/sys/kernel/random/boot_id", "another");
      Side side(no_devices, line);
      EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 1, {})), Status::ok);
      line.hang_up();
    });
    set_limit(RLIMIT_NOFILE, 64);
    Side side(no_devices, child.line());
    Request request;
    {
      const std::vector<Descriptor> held = use_up_descriptors(0);
      request = side.endpoint.send(side.peer, 1, {}, {.level = Level::delivered});
      EXPECT_TRUE(side.pending(request));
    }
    EXPECT_EQ(side.outcome(request), Status::ok);
    side.line.hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
