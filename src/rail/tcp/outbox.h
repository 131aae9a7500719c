// What a TCP link has yet to write: frames in a buffer of its own, and among them at most one
// chunk, whose payload goes straight from the caller's memory unless that is in many short parts.
#pragma once

#include "base/byte_queue.h"
#include "rail/tcp/framing.h"

namespace polyrail::rail::tcp {

class Outbox {
 public:
  [[nodiscard]] bool empty() const noexcept { return bytes_.empty() && payload_.empty(); }
  [[nodiscard]] std::size_t buffered() const noexcept { return bytes_.size(); }
  [[nodiscard]] bool has_chunk() const noexcept { return !payload_.empty(); }

  // The owner of the chunk, if there is one.
  [[nodiscard]] std::uint64_t owner() const noexcept { return owner_; }

  void add_frame(ConstBytes frame) {
    std::byte* const room = bytes_.room(sizeof(Prefix) + frame.size());
    copy_bytes(store(room, static_cast<Prefix>(frame.size())), frame.data(), frame.size());
    bytes_.grow(sizeof(Prefix) + frame.size());
  }
  // Requires that there is no chunk yet.
  void add_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts, std::uint64_t owner);
  // Whether what is left of the owner's chunk is there to be read.
  [[nodiscard]] bool can_withdraw(std::uint64_t owner) const noexcept;
  // Copies what is left of the owner's chunk, since the stream cannot skip it.
  void withdraw(std::uint64_t owner);

  // Writes until all is gone, which gives 0, or until errno says why not.
  int write(int socket) noexcept;
  void discard() noexcept;
  void trim() noexcept;

 private:
  ssize_t write_with_chunk(int socket) noexcept;

  ByteQueue bytes_;
  ByteQueue gathered_;  // only its room is used, by a payload that came in short parts
  PartCursor payload_;
  std::size_t payload_at_ = 0;  // how many of bytes_ come before it
  std::uint64_t owner_ = 0;
};

}  // namespace polyrail::rail::tcp
