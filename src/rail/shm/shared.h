// What a link shares with its direct copies, which may outlive it.
#pragma once

#include <polyrail/config.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "memory/region_table.h"
#include "rail/shm/attach.h"
#include "rail/shm/connection.h"
#include "rail/shm/knem.h"
#include "rail/shm/knem_fork.h"
#include "rail/shm/peer_store.h"

namespace polyrail::rail::shm {

// The context's KNEM device and the cache of its regions: both or neither.
struct KnemDevice {
  const Knem* device = nullptr;
  memory::RegistrationCache* cache = nullptr;
};

struct Shared final : Neighbour, memory::Visitor {
  Shared(ShmCopy wanted, KnemDevice device) noexcept : setting(wanted), knem(device) {}

  [[nodiscard]] bool is_present() const noexcept override { return connection.peer_present(); }

  // Sequentially consistent, against Window::change(): the peer sees our revocation, or we its
  // word.
  [[nodiscard]] bool touches(std::uint64_t key_digest) const noexcept override {
    const Guest& peer = connection.peer_guest();
    return (peer.touching.load() == key_digest && connection.peer_present()) ||
           (peer.find_visit(key_digest) != max_visited_regions && connection.peer_gpu_may_run());
  }
  [[nodiscard]] bool uses_a_pin() const noexcept override {
    return connection.peer_guest().using_cookie.load() != 0 && connection.peer_present();
  }
  [[nodiscard]] bool has_left() const noexcept override {
    if (!closed.load() || uses_a_pin()) return false;
    const Guest& peer = connection.peer_guest();
    return (peer.touching.load() == 0 || !connection.peer_present()) &&
           (!peer.visits_any() || !connection.peer_gpu_may_run());
  }

  // The driver refuses a peer of another real user for good.
  [[nodiscard]] bool can_use_knem() const noexcept {
    return knem.device != nullptr && connection.same_user() && knem_error != EPERM;
  }

  // Sequentially consistent, like the guard: a copy that came after the fork is seen to have.
  [[nodiscard]] bool is_still_pinned(const wire::RailKey& cookie) noexcept {
    const bool still = cookie.fork_phase % 2 == 0 &&
                       connection.peer_guest().fork_phase.load() == cookie.fork_phase;
    if (!still) knem_error = ESTALE;
    return still;
  }

  const ShmCopy setting;
  const KnemDevice knem;
  Connection connection;
  Attach attach{connection};
  PeerStore peer_store{connection};
  std::optional<ForkGuard> fork_guard;  // set before the peer can have a cookie of ours
  // Why KNEM last failed, on either side: errno or an objection. ESTALE stands for a fork.
  int knem_error = 0;
  // The latest buffer's cookie was unknown to the driver. Unless its transfer was withdrawn, the
  // peer is exiting.
  bool cookie_has_gone = false;
  std::array<std::size_t, max_visited_regions> visits{};  // that share each word of `visiting`
  std::atomic<bool> closed{false};                        // and the peer has been shut out
};

}  // namespace polyrail::rail::shm
