#include "system/field/field.h"

#include <fcntl.h>
#include <grp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <cinttypes>
#include <csignal>

#include "wire/address_info.h"

namespace polyrail::test {
namespace {

// Enough to be worth a direct copy.
constexpr std::size_t bulky = (512 * kib) + 13;

void exercise_on(HostSide& side, Bytes memory) {
  const Bytes exposed = memory.first(bulky);
  const Bytes local = memory.last(bulky);
  const Region region = side.context.expose(exposed, Access::read_write);
  side.line.put_bytes(region.key());
  const Remote remote = side.endpoint.import(side.peer, side.line.get_bytes());
  for (const std::size_t size : {small, bulky}) {
    fill(local, size);
    const Request sent = side.endpoint.send(side.peer, size, local.first(size));
    side.receive(size, size);
    ASSERT_EQ(side.outcome(sent), Status::ok);
    ASSERT_EQ(side.outcome(side.endpoint.write(local.first(size), remote, 0)), Status::ok);
    side.meet();
    side.meet_the_service_thread();
    EXPECT_TRUE(holds(exposed.first(size), size));
    fill(local, 0);
    ASSERT_EQ(side.outcome(side.endpoint.read(local.first(size), remote, 0)), Status::ok);
    EXPECT_TRUE(holds(local.first(size), size));
    side.meet();
  }
}

template <typename SocketAddress>
Descriptor connect_to(int family, const SocketAddress& address, std::size_t size) {
  Descriptor socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  checked(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                  static_cast<socklen_t>(size)),
          "connect");
  return socket;
}

}  // namespace

void need_namespaces(int kinds) {
  if (unshare(kinds) == 0) return;
  throw Skip{std::string("the namespaces cannot be made: ") + std::strerror(errno)};
}

void hide(const std::string& directory, const std::string& options, unsigned long flags) {
  need_namespaces(CLONE_NEWNS);
  checked(mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "making mounts private");
  checked(mount("tmpfs", directory.c_str(), "tmpfs", flags, options.c_str()), directory.c_str());
}

void fake_file(const std::string& path, const std::string& text) {
  constexpr const char* scratch = "/dev/shm";
  const std::string fake = std::string(scratch) + "/fake";
  hide(scratch);
  write_text(fake, text);
  checked(mount(fake.c_str(), path.c_str(), nullptr, MS_BIND, nullptr), path.c_str());
  checked(umount2(scratch, MNT_DETACH), scratch);
}

void write_text(const std::string& path, const std::string& text) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), path.c_str());
  checked(write(file.get(), text.data(), text.size()), path.c_str());
}

void become_user(uid_t user) {
  if (setgroups(0, nullptr) != 0 || setgid(user) != 0 || setuid(user) != 0) {
    throw Skip{std::string("only root can become another user: ") + std::strerror(errno)};
  }
  // The change has cleared both, as starting a program would not.
  checked(prctl(PR_SET_DUMPABLE, 1), "prctl");
  checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
}

void set_limit(int resource, rlim_t value) {
  rlimit limit{};
  checked(getrlimit(resource, &limit), "getrlimit");
  limit.rlim_cur = value;
  checked(setrlimit(resource, &limit), "setrlimit");
}

std::uint64_t exercise(HostSide& side) {
  Buffer ordinary(2 * bulky);
  exercise_on(side, ordinary);
  exercise_on(side, side.context.allocate(2 * bulky).bytes());
  return side.traffic("shm").bytes_direct;
}

void play_both(const Config& config, const HostScript& script) {
  const auto play = [&](Line& line) {
    HostSide side(Context(config), {}, line);
    script(side);
    line.hang_up();
  };
  Child child(play);
  play(child.line());
}

void expect_only(const Side& side, std::string_view rail) {
  std::string used;
  for (const RailTraffic& each : side.endpoint.traffic()) {
    if (each.bytes_sent + each.bytes_received != 0) used += each.name;
  }
  EXPECT_EQ(used, rail);
}

UnixName::UnixName(std::uint64_t identity)
    : size(static_cast<socklen_t>(
          offsetof(sockaddr_un, sun_path) + 1 +
          std::snprintf(&address.sun_path[1], 64, "polyrail-%016" PRIx64, identity))) {}

Descriptor call(Path path, const Address& target) {
  const wire::AddressInfo info = wire::decode(target.bytes());
  if (path == Path::tcp4) {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(info.port),
                              .sin_addr = {htonl(INADDR_LOOPBACK)},
                              .sin_zero = {}};
    return connect_to(AF_INET, address, sizeof address);
  }
  const UnixName name(info.identity);
  return connect_to(AF_UNIX, name.address, name.size);
}

std::string error_of(const std::function<void()>& attempt) {
  try {
    attempt();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace polyrail::test
