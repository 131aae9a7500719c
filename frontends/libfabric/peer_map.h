// One endpoint's view of its address vector: from an fi_addr_t to a peer, and back.
#pragma once

#include <polyrail/endpoint.h>
#include <rdma/fabric.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "name.h"

namespace polyrail::fi {

// Every call of the library refuses this peer with Status::unknown_peer.
inline constexpr Peer no_peer{.index = UINT32_MAX - 1, .generation = 0};

// GCC splits a choice between two peers into their halves, but keeps one between words whole.
constexpr std::uint64_t word_of(Peer peer) noexcept { return std::bit_cast<std::uint64_t>(peer); }

class PeerMap {
 public:
  virtual ~PeerMap() = default;

  void add(fi_addr_t address, const Name& name);
  void remove(fi_addr_t address) noexcept;

  [[gnu::always_inline]] [[nodiscard]] Peer peer_at(fi_addr_t address) const noexcept {
    auto word = word_of(no_peer);
    if (address < peers_.size()) [[likely]]
      word = word_of(peers_[address]);
    return std::bit_cast<Peer>(word);
  }
  // For a name that was inserted more than once, gives any of its addresses.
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

  // Adds the peer with this name, where own_name() is the endpoint itself. Throws Error.
  virtual Peer add_peer(const Name& name) = 0;
  // The peer's last address has been removed.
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
  // Takes up to `most` silent sends from the peer's count, and returns how many.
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
