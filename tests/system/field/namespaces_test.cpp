// Peers that containers set apart: which rail they take, whom they trust, and what they leave.
#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

#include "support/inspect.h"
#include "system/field/field.h"
#include "wire/address_info.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;

constexpr const char* directory = "/run";
constexpr const char* boot_id = "/proc/sys/kernel/random/boot_id";

// What sets a process apart.
struct Container {
  int namespaces = 0;
  uid_t user = 0;
  bool maps_user = true;  // in a user namespace, as its root
  bool own_boot_id = false;
  Config config = no_devices;
};

// Only a child is in the new namespace, so that is who returns.
void become_pid_one() {
  need_namespaces(CLONE_NEWPID);
  const pid_t first = checked(fork(), "fork");
  if (first == 0) {
    checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    return;
  }
  int status = 0;
  checked(waitpid(first, &status, 0), "waitpid");
  EXPECT_EQ(status, 0);
  exit_now();
}

void enter(const Container& container) {
  if (container.own_boot_id) fake_file(boot_id, std::to_string(getpid()));
  if ((container.namespaces & CLONE_NEWPID) != 0) become_pid_one();
  if (container.user != 0) become_user(container.user);
  const std::string user = std::to_string(geteuid());
  need_namespaces(container.namespaces & ~CLONE_NEWPID);
  if ((container.namespaces & CLONE_NEWUSER) != 0 && container.maps_user) {
    write_text("/proc/self/uid_map", "0 " + user + " 1");
  }
}

// Runs `script` in both, on two hosts that a cable joins unless they share the near one's network.
void between(const Container& one, const Container& other, bool share_network,
             const HostScript& script) {
  on_two_hosts([&](const TwoHosts& hosts) {
    hide(directory, "mode=1777");
    if (!share_network) {
      hosts.near.cable(hosts.far, {"wire"});
      hosts.near.ip("address add 192.0.2.1/24 dev wire");
      hosts.far.ip("address add 192.0.2.2/24 dev wire");
    }
    auto lines = Line::make_pair();
    const auto start = [&](const Container& container, const Network& network, Line& line) {
      return Child([&](Line&) {
        network.enter();
        try {
          enter(container);
        } catch (const Skip&) {
          line.put(0);
          throw;
        }
        line.put(1);
        if (line.get() == 1) {
          HostSide side(Context(container.config), {}, line);
          script(side);
          line.hang_up();
        }
        exit_now();  // the leak check would look for its threads under a foreign pid
      });
    };
    const Child first = start(one, hosts.near, lines.first);
    const Child second = start(other, share_network ? hosts.near : hosts.far, lines.second);
    lines = {};
  });
}

enum class Copies : std::uint8_t {
  direct,
  mapped,   // only memory from allocate(), as the peer's pid means nothing here
  bounced,  // none is direct
  unequal,  // one side can do more than the other
};

struct Apart {
  const char* name;
  Container one;
  Container other;
  Copies copies;

  friend void PrintTo(const Apart& apart, std::ostream* out) { *out << apart.name; }
};

std::vector<Apart> ways_apart() {
  const Container pids{.namespaces = CLONE_NEWPID};
  const Container users{.namespaces = CLONE_NEWUSER};
  const auto unmapped = [](uid_t user) {
    return Container{.namespaces = CLONE_NEWUSER, .user = user, .maps_user = false};
  };
  const Container all{.namespaces = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS};
  std::vector<Apart> ways{
      {"ipc", {.namespaces = CLONE_NEWIPC}, {}, Copies::direct},
      {"boot_ids", {.own_boot_id = true}, {}, Copies::direct},
      {"pids", pids, pids, Copies::mapped},
      {"nested_pids", pids, {}, Copies::unequal},
      {"two_users", {.user = 1001}, {.user = 1002}, Copies::bounced},
      {"root_and_a_user", {.user = 1001}, {}, Copies::bounced},
      {"pids_as_nobody", {CLONE_NEWPID, 65534}, {CLONE_NEWPID, 65534}, Copies::mapped}};
  // The thread sanitizer's own thread keeps a process out of a new user namespace.
  if (thread_sanitized) return ways;
  ways.insert(ways.end(),
              {{"user_namespaces", users, users, Copies::mapped},
               {"all_namespaces", all, all, Copies::mapped},
               {"two_roots", {CLONE_NEWUSER, 1001}, {CLONE_NEWUSER, 1002}, Copies::bounced},
               {"two_unmapped_users", unmapped(1001), unmapped(1002), Copies::bounced},
               {"one_unmapped_user", unmapped(0), unmapped(0), Copies::mapped},
               {"one_side_unmapped", unmapped(0), {}, Copies::unequal}});
  return ways;
}

using OneNetwork = testing::TestWithParam<Apart>;
INSTANTIATE_TEST_SUITE_P(, OneNetwork, testing::ValuesIn(ways_apart()),
                         testing::PrintToStringParamName());

// In two pid namespaces both have pid 1, and are forks of one process. A copy by the pid that the
// peer goes by would succeed, with the wrong bytes.
TEST_P(OneNetwork, PeersUseShmAndCopyDirectlyOnlyWhatTheyMay) {
  Apart apart = GetParam();
  apart.one.config.shm_copy = apart.other.config.shm_copy = ShmCopy::attach;
  between(apart.one, apart.other, true, [&](HostSide& side) {
    const CapturedLog log;
    const std::uint64_t direct = exercise(side);
    expect_only(side, "shm");
    if (apart.copies == Copies::unequal) return;
    EXPECT_EQ(direct != 0, apart.copies != Copies::bounced);
    const std::size_t warnings = apart.copies == Copies::direct ? 0 : 1;
    EXPECT_EQ(log.lines_with("large messages fall back"), warnings);
    EXPECT_EQ(log.lines_with("one-sided transfers fall back"), warnings);
  });
}

const Config with_directory{.rails = no_devices.rails, .shm_directory = directory};

TEST(TwoNetworks, PeersUseShmThroughTheDirectory) {
  const Container one{.namespaces = CLONE_NEWPID | CLONE_NEWIPC, .config = with_directory};
  between(one, one, false, [](HostSide& side) {
    EXPECT_GT(exercise(side), 0U);
    expect_only(side, "shm");
    EXPECT_EQ(tcp_connections().size(), 0U);
  });
}

TEST(TwoNetworks, TheDirectoryJoinsTwoUsersByCompactAddresses) {
  between({.user = 1001, .config = with_directory}, {.user = 1002, .config = with_directory}, false,
          [](HostSide& side) {
            ASSERT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
            side.peer = side.endpoint.add_peer(Address::from_bytes(side.peer_address.compact()));
            side.meet();
            EXPECT_EQ(exercise(side), 0U);
            expect_only(side, "shm");
          });
}

void expect_tcp_without_a_word(HostSide& side) {
  const CapturedLog log;
  exercise(side);
  expect_only(side, "tcp:wire");
  EXPECT_EQ(log.text(), "");
}

TEST(TwoNetworks, PeersUseTcpUnlessBothHaveTheDirectory) {
  between({}, {}, false, expect_tcp_without_a_word);
  between({.config = with_directory}, {}, false, expect_tcp_without_a_word);
}

TEST(TwoNetworks, AnotherUserWhoTakesTheNameOfARemotePeerIsToldNothing) {
  on_two_hosts([](const TwoHosts& hosts) {
    Child squatter([](Line& line) {
      become_user(1001);
      line.put(1);
      const std::uint64_t identity = line.get();
      const UnixName name(identity);
      const Descriptor taken(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
      checked(bind(taken.get(), reinterpret_cast<const sockaddr*>(&name.address), name.size),
              "bind");
      checked(listen(taken.get(), 16), "listen");
      line.meet();
      line.meet();
      while (readable(taken.get(), 0ms)) {
        const Descriptor caller(accept(taken.get(), nullptr, nullptr), "accept");
        char byte = 0;
        EXPECT_EQ(read(caller.get(), &byte, 1), 0);
      }
    });
    try {
      std::ignore = squatter.line().get();
    } catch (const std::runtime_error&) {
      return;  // it has skipped the test
    }
    hosts.near.cable(hosts.far, {"wire"});
    const auto dial = [&](HostSide& side) {
      squatter.line().put(wire::decode(side.peer_address.bytes()).identity);
      squatter.line().meet();
      side.send(1, small, {.level = Level::delivered});
      expect_only(side, "tcp:wire");
      squatter.line().meet();
    };
    hosts.converse(
        {.config = no_devices, .setup = "address add 192.0.2.1/24 dev wire", .script = dial},
        {.config = no_devices,
         .setup = "address add 192.0.2.2/24 dev wire",
         .script = [](HostSide&) {}});
  });
}

// Clones of one machine share their name, and also their boot id and network namespace's number.
TEST(TwoNetworks, HostsThatLookAlikeInEveryWayUseTcp) {
  on_two_hosts([](const TwoHosts& hosts) {
    hosts.near.cable(hosts.far, {"wire"});
    hosts.near.ip("address add 192.0.2.1/24 dev wire");
    hosts.far.ip("address add 192.0.2.2/24 dev wire");
    const auto play = [](Line& line) {
      const std::string namespaces = "/proc/thread-self/ns";
      hide(namespaces);
      HostSide side(Context(no_devices), {}, line);
      checked(umount(namespaces.c_str()), "umount");
      ASSERT_EQ(wire::decode(side.peer_address.bytes()).host,
                wire::decode(side.endpoint.address().bytes()).host);
      exercise(side);
      expect_only(side, "tcp:wire");
      line.hang_up();
    };
    Child far([&](Line& line) {
      hosts.far.enter();
      play(line);
    });
    play(far.line());
  });
}

TEST(OneHost, NeedsNoInterfaceButLoopbackAndForShmNotEvenThat) {
  for (const bool loopback : {true, false}) {
    isolated([&] {
      need_own_network();
      if (!loopback) ip("link set lo down");
      play_both({.rails = loopback ? "tcp" : "shm"}, [&](HostSide& side) {
        exercise(side);
        expect_only(side, loopback ? "tcp:lo" : "shm");
      });
    });
  }
}

std::set<std::string> files_in(const std::string& path) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path)) names.insert(entry.path());
  return names;
}

// Less the line of headings.
std::ptrdiff_t rows_of(const char* table) {
  std::ifstream file(table);
  return std::count(std::istreambuf_iterator<char>(file), {}, '\n') - 1;
}

// Returns once two processes, which had used everything, are dead.
void kill_a_busy_pair(const Config& config) {
  auto lines = Line::make_pair();
  const auto start = [&](Line& to_peer) {
    return Child([&](Line& to_parent) {
      HostSide side(Context(config), {}, to_peer);
      exercise(side);
      const Memory memory = side.context.allocate(large);
      const Region region = side.context.expose(memory.bytes(), Access::all);
      to_parent.meet();
      to_parent.meet();
    });
  };
  Child first = start(lines.first);
  Child second = start(lines.second);
  first.line().meet();
  second.line().meet();
  first.kill();
  second.kill();
}

TEST(Leftovers, OfKilledProcessesAreNone) {
  isolated([] {
    need_own_network();
    const std::array places{"/dev/shm", "/run", "/var/tmp", "/tmp"};
    for (const char* const place : places) hide(place);
    checked(chdir("/tmp"), "chdir");
    need_namespaces(CLONE_NEWIPC);
    kill_a_busy_pair(no_devices);
    for (const char* const place : places) EXPECT_THAT(files_in(place), testing::IsEmpty());
    EXPECT_EQ(rows_of("/proc/thread-self/net/unix"), 0);
    EXPECT_LE(rows_of("/proc/sysvipc/shm"), 0);
  });
}

TEST(Leftovers, InTheDirectoryGoAtTheNextStartAndNothingElseDoes) {
  isolated([] {
    hide(directory);
    write_text("/run/polyrail-0000000000000001", "no socket");
    checked(mknod("/run/polyrail-2", S_IFSOCK | 0600, 0), "mknod");
    const std::set<std::string> foreign = files_in(directory);
    Child survivor([](Line& line) {
      try_own_network();
      Side side(with_directory, line);
      side.meet();
      side.receive(1, small);
      line.hang_up();
    });
    const Address address = Address::from_bytes(survivor.line().get_bytes());
    const std::set<std::string> live = files_in(directory);
    survivor.stop();
    kill_a_busy_pair(with_directory);
    EXPECT_EQ(files_in(directory).size(), live.size() + 2);
    {
      const Context context(with_directory);
      EXPECT_EQ(files_in(directory), live);
      survivor.resume();
      Endpoint endpoint(context);
      survivor.line().put_bytes(endpoint.address().bytes());
      survivor.line().meet();
      const Buffer buffer = pattern(small, 1);
      EXPECT_EQ(
          endpoint.wait(endpoint.send(endpoint.add_peer(address), 1, buffer), patience).status,
          Status::ok);
      survivor.line().hang_up();
    }
    survivor.join();
    EXPECT_EQ(files_in(directory), foreign);
  });
}

TEST(Directory, ThatIsMissingOrReadOnlyIsNamed) {
  isolated([] {
    hide(directory, {}, MS_RDONLY);
    EXPECT_THAT(error_of([] { Context({.shm_directory = "/run/absent"}); }),
                HasSubstr("POLYRAIL_SHM_DIRECTORY=\"/run/absent\": No such file"));
    EXPECT_THAT(error_of([] { Endpoint(Context{with_directory}); }),
                HasSubstr("POLYRAIL_SHM_DIRECTORY: Read-only file system"));
  });
}

TEST(Directory, KeepsAnEndpointsSocketWhenAForkedChildEnds) {
  isolated([] {
    hide(directory);
    std::optional<Endpoint> endpoint(Context{with_directory});
    Child([&](Line&) {
      endpoint.reset();
      exit_now();
    }).join();
    EXPECT_EQ(files_in(directory).size(), 1U);
    EXPECT_EQ(endpoint->close(patience).status, Status::ok);
    EXPECT_EQ(files_in(directory).size(), 0U);
  });
}

}  // namespace
}  // namespace polyrail::test
