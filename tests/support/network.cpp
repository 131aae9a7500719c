#include "support/network.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstring>

#include "support/process.h"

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

}  // namespace

void try_own_network() { enter_network(); }

void need_own_network() {
  if (!enter_network()) {
    throw Skip{std::string("no network namespace can be made: ") + std::strerror(errno)};
  }
}

void ip(const std::string& commands) {
  if (!in_own_network) throw std::logic_error("ip() would change a network that is not the test's");
  // Debian keeps ip out of an ordinary user's PATH.
  std::string script = "PATH=$PATH:/usr/sbin:/sbin exec ip -batch - <<END\n" + commands + "\nEND\n";
  std::string shell = "/bin/sh";
  std::string option = "-c";
  const std::array<char*, 4> words{shell.data(), option.data(), script.data(), nullptr};
  pid_t pid = 0;
  int status = 0;
  if (posix_spawn(&pid, shell.c_str(), nullptr, nullptr, words.data(), environ) != 0 ||
      waitpid(pid, &status, 0) != pid || status != 0) {
    throw std::runtime_error("ip failed on: " + commands);
  }
}

void await_running(const std::string& interface) {
  await("a carrier", [&] { return (control_flags(interface, SIOCGIFFLAGS) & IFF_RUNNING) != 0; });
}

}  // namespace polyrail::test
