#include "peer_map.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace polyrail::fi {

void PeerMap::add(fi_addr_t address, const Name& name) {
  if (address >= peers_.size()) peers_.resize(address + 1, no_peer);
  const Peer peer = add_peer(name);
  if (peer.index >= listings_.size()) listings_.resize(peer.index + 1);
  Listing& listing = listings_[peer.index];
  if (listing.peer != peer) listing.silent_sends = 0;
  if (listing.addresses++ == 0) listing.address = address;
  listing.peer = peers_[address] = peer;
}

void PeerMap::remove(fi_addr_t address) noexcept {
  if (peer_at(address) == no_peer) return;
  const Peer peer = std::exchange(peers_[address], no_peer);
  Listing& listing = listings_[peer.index];
  if (--listing.addresses != 0) {
    listing.address = std::ranges::find(peers_, peer) - peers_.begin();
    return;
  }
  listing.address = FI_ADDR_NOTAVAIL;
  on_unlisted(listing);
}

Peer ReliablePeers::add_peer(const Name& name) {
  return endpoint_.add_peer(name == own_name() ? endpoint_.address() : Address::from_bytes(name));
}

std::uint64_t ReliablePeers::take_silent_sends(Peer to, std::uint64_t most) noexcept {
  if (to.index >= listings_.size() || listings_[to.index].peer != to) return 0;
  std::uint64_t& count = listings_[to.index].silent_sends;
  const std::uint64_t taken = std::min(count, most);
  count -= taken;
  return taken;
}

void ReliablePeers::on_unlisted(Listing& /*listing*/) noexcept {
  // Often enough that memory stays in proportion, and seldom enough that a removal costs O(1).
  if (++unlisted_ < 64 + listings_.size() / 4 || claims != 0) return;
  try {
    forget_unlisted();
  } catch (const std::exception&) {
    // They stay until the next time.
  }
}

bool ReliablePeers::has_messages(Peer from) {
  return endpoint_.peek(from, untagged) || endpoint_.peek(from, 0, {.ignore = UINT64_MAX});
}

// Removing an address is a local matter to libfabric: the peer goes on sending, and may be inserted
// again. remove_peer() would disconnect it and drop its messages, so that waits until both are
// gone.
void ReliablePeers::forget_unlisted() {
  unlisted_ = 0;
  std::vector<bool> connected(listings_.size());
  for (const PeerTraffic& traffic : endpoint_.statistics().peers) {
    if (traffic.peer.index < connected.size()) connected[traffic.peer.index] = true;
  }
  for (Listing& listing : listings_) {
    if (listing.addresses != 0 || listing.peer == no_peer || connected[listing.peer.index])
      continue;
    // A peek at one that has not failed would connect to it.
    const bool failed = endpoint_.peer_info(listing.peer).status != Status::ok;
    if (has_messages(failed ? listing.peer : any_peer)) continue;
    endpoint_.remove_peer(std::exchange(listing.peer, no_peer));
  }
}

}  // namespace polyrail::fi
