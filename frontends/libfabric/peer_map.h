// One endpoint's view of its address vector: from an fi_addr_t to a peer, and back.
#pragma once

#include <polyrail/endpoint.h>
#include <rdma/fabric.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "name.h"

namespace polyrail::fi {

// Every call of the library refuses it with Status::unknown_peer.
inline constexpr Peer no_peer{.index = UINT32_MAX - 1, .generation = 0};

class PeerMap {
 public:
  virtual ~PeerMap() = default;

  void add(fi_addr_t address, const Name& name);
  void remove(fi_addr_t address) noexcept;

  [[gnu::always_inline]] [[nodiscard]] Peer peer_at(fi_addr_t address) const noexcept {
    return address < peers_.size() ? peers_[address] : no_peer;
  }
  // Of a name that was inserted more than once, any of its addresses.
  [[nodiscard]] fi_addr_t address_of(Peer peer) const noexcept {
    const bool known = peer.index < listings_.size() && listings_[peer.index].peer == peer;
    return known ? listings_[peer.index].address : FI_ADDR_NOTAVAIL;
  }

 protected:
  struct Listing {
    Peer peer = no_peer;
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    std::size_t addresses = 0;
    std::uint64_t silent_sends = 0;  // less those that were reported lost
  };

  // own_name() is the endpoint itself. Throws Error.
  virtual Peer add_peer(const Name& name) = 0;
  // Its last address has been removed.
  virtual void on_unlisted(Listing& listing) noexcept = 0;

  std::vector<Listing> listings_;  // by Peer::index

 private:
  std::vector<Peer> peers_;
};

class ReliablePeers final : public PeerMap {
 public:
  explicit ReliablePeers(polyrail::Endpoint& endpoint) noexcept : endpoint_(endpoint) {}

  // A silent send has succeeded with no entry. Its peer was listed when it was posted.
  [[gnu::always_inline]] void count_silent_send(Peer to) noexcept {
    ++listings_[to.index].silent_sends;
  }
  // Takes up to `most` of them from the peer's count, and returns how many.
  std::uint64_t take_silent_sends(Peer to, std::uint64_t most) noexcept;

  std::size_t claims = 0;  // messages that are claimed, and not yet received or discarded

 private:
  Peer add_peer(const Name& name) override;
  void on_unlisted(Listing& listing) noexcept override;
  void forget_unlisted();
  bool has_messages(Peer from);

  polyrail::Endpoint& endpoint_;
  std::size_t unlisted_ = 0;  // removals since the last forget_unlisted()
};

}  // namespace polyrail::fi
