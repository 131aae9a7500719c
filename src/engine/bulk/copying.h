// Gives turns to the transfers that copy straight between two processes.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Has the op's protocol copy a piece in the passes that follow, until its transfer leaves the list.
inline void start_copying(Engine& engine, Transfer& transfer) noexcept {
  if (!transfer.listed()) engine.bulk.copying.push(transfer);
  engine.attention = true;
}

// Both give nothing where there are no claims to be had.
inline std::optional<rail::Claims> make_claims(const Channel& channel) {
  const rail::Link* const link = channel.stream.primary;
  return link != nullptr && link->neighbour ? rail::Claims::make(link->neighbour) : std::nullopt;
}
inline std::optional<rail::Claims> join_claims(const Channel& channel, wire::Ticket ticket) {
  const rail::Link* const link = channel.stream.primary;
  return link != nullptr && link->neighbour ? rail::Claims::join(link->neighbour, ticket)
                                            : std::nullopt;
}

// Lets the peer take no more pieces of a copy that the op leads. Returns whether the peer can no
// longer touch the op's memory. The op need not be shared with the peer at all.
inline bool halt_helper(const Op& op) noexcept {
  if (!op.transfer || !op.transfer->claims) return true;
  op.transfer->claims->halt();
  return op.transfer->claims->quiet();
}

// Claims the last free piece of a copy that the peer leads, and gives its index to `copy`, which
// returns whether it has succeeded. False if no piece was copied, and then none will be.
template <typename Copy>
bool help_with_piece(const Channel& channel, rail::Claims& claims, Copy copy) noexcept {
  const std::optional<std::uint64_t> index = claims.claim_back();
  if (!index) return false;
  const bool copied = copy(*index);
  claims.finish_back(copied);
  rail::Rings* const rings = channel.stream.rings;
  if (rings != nullptr && rail::wants_waking(*rings->peer_wake, rail::wake::on_news))
    rings->ring_doorbell();
  return copied;
}

// Books payload that has moved straight between the two sides' buffers.
[[gnu::always_inline]] inline void count_direct(Channel& channel, rail::Traffic& traffic,
                                                std::uint64_t sent,
                                                std::uint64_t received) noexcept {
  traffic.sent += sent;
  traffic.received += received;
  traffic.direct += sent + received;
  channel.bytes_sent += sent;
  channel.bytes_received += received;
}

// Copies at most one piece, so that messages get their turn in between. True if anything happened.
bool copy_a_piece(Engine& engine) noexcept;

}  // namespace polyrail::engine
