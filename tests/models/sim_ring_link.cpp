#include "models/sim_ring_link.h"

#include <bit>

#include "models/sim_rail.h"

namespace polyrail::sim {
namespace {

// A record may fill at most a third of a ring.
rail::RingView ring_of(Way& way, const Kind& kind) {
  const std::size_t longest =
      std::max(kind.max_frame, rail::Rings::chunk_head_bytes + kind.max_chunk);
  way.ring.resize(std::bit_ceil(3 * rail::record_bytes(longest)));
  return {way.ring, way.head};
}

// Shares claims, so that payloads are pushed. It copies nothing directly, and so has no piece open.
struct SimNeighbour final : rail::Neighbour {
  [[nodiscard]] bool is_present() const noexcept override { return true; }

  std::shared_ptr<Connection> connection;
};

}  // namespace

SimRingLink::SimRingLink(SimRail& rail, std::size_t cable,
                         const std::shared_ptr<Connection>& connection, int side)
    : SimLink(rail, cable, connection, side), poll_set_(rail.needs_poll.set()) {
  Way& out = connection->ways[side_];
  Way& in = connection->ways[far_];
  reader = rail::RingReader(ring_of(in, connection->kind()));
  outgoing = ring_of(out, connection->kind());
  writer = rail::RingWriter(outgoing);
  last_head = &in.last_head;
  peer_last_head = &out.last_head;
  peer_wake = &always_wake_;
  auto other = std::make_shared<SimNeighbour>();
  other->connection = connection;
  other->own_slots = out.slots;
  other->peer_slots = in.slots;
  neighbour = std::move(other);
  link = this;
  rings = this;
}

std::byte* SimRingLink::reserve(std::size_t length) {
  std::byte* const room = writer.reserve(length);
  if (room == nullptr) ++network_.full_rings;
  return room;
}

rail::Sent SimRingLink::send(ConstBytes frame, bool /*more*/) {
  network_.insist(!closed, "a frame on a link that is not open");
  network_.insist(frame.size() <= traits.max_frame, "a frame that is too long for its link");
  std::byte* const room = reserve(frame.size());
  if (room == nullptr) return rail::Sent::busy;
  if (room != frame.data()) copy_bytes(room, frame.data(), frame.size());
  writer.publish(rail::Kind::frame, frame.size());
  ring_doorbell();
  return rail::Sent::left;
}

bool SimRingLink::send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                             std::uint64_t /*owner*/, const rail::Pins& /*pins*/) {
  network_.insist(!closed, "a chunk on a link that is not open");
  const std::size_t length = chunk_head_bytes + total_bytes(parts);
  std::byte* const room = reserve(length);
  if (room == nullptr) return false;
  store(room, chunk);
  gather(room + chunk_head_bytes, parts);
  writer.publish(rail::Kind::chunk, length);
  ring_doorbell();
  return true;
}

void SimRingLink::close() noexcept {
  reader.stop();
  connection_->ways[side_].shut = true;
  SimLink::close();
}

void SimRingLink::ring_doorbell() noexcept {
  if (const auto& wake_peer = connection_->ways[far_].wake_sender) wake_peer(network_.now());
}

// The engine reads the ring itself. The link ends only once a peer's last words have been heard.
bool SimRingLink::take_arrivals(rail::Sink& sink) {
  poll_set_.rings.include(*this);
  const Way& in = connection_->ways[far_];
  if (reader.look() != 0 || in.ends_at > network_.now()) return false;
  return in.shut || reader.position() == 0
             ? lose(sink, rail::Loss::broken, "sim: it dropped the link")
             : lose(sink, rail::Loss::died, "sim: it died");
}

}  // namespace polyrail::sim
