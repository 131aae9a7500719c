#include "support/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <cstring>
#include <fstream>
#include <sstream>

#include "support/inspect.h"

namespace polyrail::test {
namespace {

bool in_own_network = false;

void write_file(const char* path, const std::string& text) {
  const Descriptor file(open(path, O_WRONLY | O_CLOEXEC), path);
  checked(write(file.get(), text.data(), text.size()), path);
}

// A user without privilege may still be root in a user namespace.
bool unshare_network() {
  if (unshare(CLONE_NEWNET) == 0) return true;
  const std::string user = std::to_string(geteuid());
  const std::string group = std::to_string(getegid());
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/uid_map", "0 " + user + " 1");
  write_file("/proc/self/gid_map", "0 " + group + " 1");
  return true;
}

// Gets or sets an interface's flags, and returns them.
int control_flags(const std::string& interface, unsigned long call, short flags = 0) {
  const Descriptor any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = flags;
  checked(ioctl(any.get(), call, &request), interface.c_str());
  return request.ifr_flags;
}

bool enter_network() {
  if (!unshare_network()) return false;
  control_flags("lo", SIOCSIFFLAGS, IFF_UP);
  in_own_network = true;
  return true;
}

void check_own_network() {
  if (!in_own_network) throw std::logic_error("this would change a network that is not the test's");
}

Descriptor current_namespace() {
  return {open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "opening a network namespace"};
}

// Returns whether the tool succeeded. Skips the test if it is not installed.
bool feed(const std::string& tool, const std::string& input) {
  constexpr int not_found = 127;
  check_own_network();
  // Debian keeps these tools out of an ordinary user's PATH.
  std::string script = "PATH=$PATH:/usr/sbin:/sbin exec " + tool + " - <<END\n" + input + "\nEND\n";
  std::string shell = "/bin/sh";
  std::string option = "-c";
  const std::array<char*, 4> words{shell.data(), option.data(), script.data(), nullptr};
  pid_t pid = 0;
  int status = 0;
  if (posix_spawn(&pid, shell.c_str(), nullptr, nullptr, words.data(), environ) != 0 ||
      waitpid(pid, &status, 0) != pid) {
    return false;
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == not_found) throw Skip{"cannot run " + tool};
  return status == 0;
}

bool is_from(int fd, const std::string& address) {
  sockaddr_in6 own{};  // a socket that takes both versions has IPv4 addresses in this form
  socklen_t size = sizeof own;
  if (syscall(SYS_getsockname, fd, &own, &size) != 0) return false;
  const auto* const bytes = reinterpret_cast<const char*>(&own);
  const std::size_t at = own.sin6_family == AF_INET ? offsetof(sockaddr_in, sin_addr)
                                                    : offsetof(sockaddr_in6, sin6_addr) + 12;
  const in_addr_t wanted = inet_addr(address.c_str());
  return std::memcmp(bytes + at, &wanted, sizeof wanted) == 0;
}

}  // namespace

void try_own_network() { enter_network(); }

void need_own_network() {
  if (!enter_network()) {
    throw Skip{std::string("no network namespace can be made: ") + std::strerror(errno)};
  }
}

void ip(const std::string& commands) {
  if (!feed("ip -batch", commands)) throw std::runtime_error("ip failed on: " + commands);
}

void await_running(const std::string& interface) {
  await("a carrier", [&] { return (control_flags(interface, SIOCGIFFLAGS) & IFF_RUNNING) != 0; });
}

// Connecting to no address resets a connection, and drops what its socket holds in both directions.
// By a raw call, because the thread sanitizer cannot know that we mean to race the library.
void reset_connections(const std::string& from) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  for (const int fd : tcp_connections()) {
    if (from.empty() || is_from(fd, from)) syscall(SYS_connect, fd, &nowhere, sizeof nowhere);
  }
}

Network::Network() : namespace_(current_namespace()) {
  check_own_network();
  visit([&] {
    need_own_network();
    namespace_ = current_namespace();
  });
}

void Network::enter() const { checked(setns(namespace_.get(), CLONE_NEWNET), "setns"); }

// An exception ends the test, so it need not find the thread back home.
void Network::visit(const std::function<void()>& body) const {
  const Descriptor home = current_namespace();
  enter();
  body();
  checked(setns(home.get(), CLONE_NEWNET), "setns");
}

void Network::ip(const std::string& commands) const {
  visit([&] { test::ip(commands); });
}

void Network::tc(const std::string& commands) const {
  visit([&] {
    if (!feed("tc -batch", commands)) throw Skip{"tc failed on: " + commands};
  });
}

void Network::nft(const std::string& commands) const {
  visit([&] {
    if (!feed("nft -f", commands)) throw Skip{"nft failed on: " + commands};
  });
}

void Network::set(const std::string& name, int value) const {
  visit([&] { write_file(("/proc/sys/net/" + name).c_str(), std::to_string(value)); });
}

void Network::cable(const Network& other, const std::vector<std::string>& names,
                    const std::string& prefix) const {
  // The kernel puts off carrier changes for up to a second if both ends have the same index.
  static int index = 0;
  std::ostringstream here;
  std::ostringstream there;
  for (const std::string& name : names) {
    index += 100;
    here << "link add " << name << " index " << index << " up type veth peer name " << prefix
         << name << " index " << index + 50 << " netns /proc/" << getpid() << "/fd/"
         << other.namespace_.get() << '\n';
    there << "link set " << prefix << name << " up\n";
  }
  ip(here.str());
  other.ip(there.str());
  for (const std::string& name : names) {
    visit([&] { await_running(name); });
    other.visit([&] { await_running(prefix + name); });
  }
}

std::uint64_t Network::bytes_sent(const std::string& interface) const {
  std::ifstream table;
  visit([&] { table.open("/proc/thread-self/net/dev"); });
  for (std::string word; table >> word;) {
    if (word != interface + ":") continue;
    constexpr int column = 9;
    std::uint64_t bytes = 0;
    for (int i = 0; i < column; ++i) table >> bytes;
    return bytes;
  }
  throw std::runtime_error("there is no interface " + interface);
}

void TwoHosts::converse(const Host& near_host, const Host& far_host) const {
  if (!near_host.setup.empty()) near.ip(near_host.setup);
  if (!far_host.setup.empty()) far.ip(far_host.setup);
  Child child([&](Line& line) {
    far.enter();
    HostSide side(Context(far_host.config), far_host.options, line);
    side.meet();
    far_host.script(side);
    line.hang_up();
  });
  HostSide side(Context(near_host.config), near_host.options, child.line());
  side.other = &child;
  side.meet();
  near_host.script(side);
  side.line.hang_up();
}

void on_two_hosts(const std::function<void(const TwoHosts&)>& body, Clock::duration allowed) {
  isolated(
      [&] {
        need_own_network();
        const TwoHosts hosts;
        hosts.near.enter();
        body(hosts);
      },
      allowed);
}

}  // namespace polyrail::test
