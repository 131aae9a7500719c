// Memory that the caller has mapped, and the keys to its peers' memory.
#pragma once

#include <polyrail/region.h>
#include <polyrail/transfer.h>
#include <ucp/api/ucp.h>

#include <cstddef>
#include <vector>

#include "worker.h"

struct ucp_rkey : polyrail::Hook<polyrail::ucp::Keys> {
  // The caller may destroy a key after its worker.
  void detach() noexcept {
    worker = nullptr;
    unlink();
  }

  ucp_worker* worker = nullptr;
  polyrail::Peer peer;
  polyrail::Remote remote;
  std::vector<std::byte> bytes;  // empty for a mapping of no memory
};
