#include "os/credentials.h"

#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "os/system.h"

namespace polyrail::os {
namespace {

// The kernel shows one and the same id for all the users that our user namespace does not map.
bool may_stand_for_many(uid_t user) {
  static const std::uint64_t stand_in = read_number("/proc/sys/kernel/overflowuid").value_or(65534);
  return user == stand_in && !read_line("/proc/self/uid_map").ends_with(" 4294967295");
}

}  // namespace

Credentials identify_peer(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return {};
  // Signal 0 sends nothing, but has the kernel compare the true ids.
  const bool same = peer.uid == geteuid() &&
                    (!may_stand_for_many(peer.uid) || (peer.pid > 0 && kill(peer.pid, 0) == 0));
  return {.pid = peer.pid, .same_user = same};
}

}  // namespace polyrail::os
