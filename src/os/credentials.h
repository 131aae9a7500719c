// Tells who is at the other end of a Unix socket, by the kernel's word and never by the peer's own.
#pragma once

#include <sys/types.h>

#include "os/fd.h"

namespace polyrail::os {

struct Credentials {
  pid_t pid = 0;  // as our pid namespace sees it; 0 if the peer is outside
  bool same_user = false;
};

Credentials identify_peer(const Fd& socket);

}  // namespace polyrail::os
