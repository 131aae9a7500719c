// fi_trecvmsg() with FI_PEEK, FI_CLAIM or FI_DISCARD.
#pragma once

#include <rdma/fi_tagged.h>

#include <cstdint>

#include "endpoint.h"

namespace polyrail::fi {

// The caller holds the domain's lock.
ssize_t probe(Endpoint& endpoint, Peer from, const fi_msg_tagged& message,
              std::uint64_t flags) noexcept;

}  // namespace polyrail::fi
