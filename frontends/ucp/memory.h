// Memory that the caller has mapped, and the keys to its peers' memory.
#pragma once

#include <polyrail/region.h>
#include <polyrail/transfer.h>
#include <ucp/api/ucp.h>

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

#include "base/list.h"

namespace polyrail::ucp {

// A worker's keys. MPICH unpacks and destroys them outside its lock, while another thread is in the
// worker. So neither calls the library: a key is imported at its first use, and released later.
class Keys {
 public:
  // Any thread may call these at any time.
  void add(ucp_rkey& key) noexcept;
  void retire(ucp_rkey& key) noexcept;
  [[nodiscard]] bool has_retired() const noexcept {
    return has_retired_.load(std::memory_order_relaxed);
  }

  // These need the worker.
  void release_retired(ucp_worker& worker) noexcept;
  // The caller may destroy a key after its worker.
  void detach_all(ucp_worker& worker) noexcept;

 private:
  std::atomic<bool> has_retired_{false};  // a hint, since the mutex orders the lists
  std::mutex mutex_;
  List<ucp_rkey, Keys> live_;
  List<ucp_rkey, Keys> retired_;
};

}  // namespace polyrail::ucp

struct ucp_rkey : polyrail::Hook<polyrail::ucp::Keys> {
  // Gives `remote`, and imports it if need be. This needs the worker, and throws Error.
  polyrail::Remote imported();

  ucp_worker* worker = nullptr;
  const ucp_worker* importer = nullptr;  // the same, once `remote` is set
  polyrail::Peer peer;
  polyrail::Remote remote;
  std::vector<std::byte> bytes;  // empty for a mapping of no memory
};
