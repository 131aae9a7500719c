// The messages of a link that have yet to be cut into packets: at most one chunk, which stays in
// its owner's memory, and copies of whatever follows it.
#pragma once

#include <vector>

#include "base/byte_queue.h"
#include "rail/part_cursor.h"
#include "wire/packet.h"

namespace polyrail::rail::rdma {

class Outbox {
 public:
  [[nodiscard]] bool empty() const noexcept { return chunk_.empty() && queue_.empty(); }
  [[nodiscard]] bool has_chunk() const noexcept { return !chunk_.empty(); }
  [[nodiscard]] std::size_t queued() const noexcept { return queue_.size(); }

  std::byte* reserve(std::size_t length) {
    return queue_.room(sizeof(Head) + length) + sizeof(Head);
  }
  void commit(wire::packet::Kind kind, std::size_t length) noexcept;
  // Requires empty().
  void add_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner);
  // Copies what is left of the owner's chunk.
  void withdraw(std::uint64_t owner);
  void discard() noexcept;

  // Fills the start of `room` with the next packet's body, and sets the head's kind and length.
  // Returns the body's length. Requires that the outbox is not empty.
  std::size_t cut(Bytes room, wire::packet::Head& head) noexcept;

 private:
  using Head = wire::packet::Head;

  PartCursor chunk_;
  wire::Chunk chunk_head_;
  std::uint64_t owner_ = 0;
  std::uint32_t chunk_length_ = 0;  // until its first packet is cut
  std::vector<std::byte> kept_;
  ByteQueue queue_;       // each after a head
  std::size_t left_ = 0;  // of the first of those, once it is begun
};

}  // namespace polyrail::rail::rdma
