#include "rail/rdma/outbox.h"

#include <utility>

namespace polyrail::rail::rdma {

void Outbox::commit(wire::packet::Kind kind, std::size_t length) noexcept {
  store(queue_.bytes().data() + queue_.size(),
        Head{.kind = kind, .length = static_cast<std::uint32_t>(length)});
  queue_.grow(sizeof(Head) + length);
}

void Outbox::add_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                       std::uint64_t owner) {
  std::vector<Bytes>& list = chunk_.reset();
  list.reserve(parts.size() + 1);
  chunk_head_ = chunk;
  list.emplace_back(std::as_writable_bytes(std::span(&chunk_head_, 1)));
  list.insert(list.end(), parts.begin(), parts.end());
  owner_ = owner;
  chunk_length_ = static_cast<std::uint32_t>(total_bytes(list));
}

void Outbox::withdraw(std::uint64_t owner) {
  if (!has_chunk() || owner != owner_ || !kept_.empty()) return;
  kept_.resize(total_bytes(chunk_.rest()));
  gather(kept_.data(), chunk_.rest());
  chunk_.reset().emplace_back(kept_);
}

void Outbox::discard() noexcept { *this = {}; }

std::size_t Outbox::cut(Bytes room, Head& head) noexcept {
  using wire::packet::Kind;
  if (has_chunk()) {
    head.length = std::exchange(chunk_length_, 0);
    head.kind = head.length != 0 ? Kind::chunk : Kind::rest;
    const std::size_t length = chunk_.advance(room.size(), [&](Bytes part, std::size_t at) {
      copy_bytes(&room[at], part.data(), part.size());
    });
    if (!has_chunk()) kept_ = std::vector<std::byte>();
    return length;
  }
  head = {};
  if (left_ == 0) {
    head = load<Head>(queue_.bytes().data());
    queue_.pop(sizeof head);
    left_ = head.length;
  }
  const std::size_t length = std::min(left_, room.size());
  copy_bytes(room.data(), queue_.bytes().data(), length);
  queue_.pop(length);
  left_ -= length;
  return length;
}

}  // namespace polyrail::rail::rdma
