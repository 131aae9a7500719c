// One peer's unmatched messages, in order, at about 50 bytes each. They take the place of ops once
// there are many. An exact tag and an envelope's id are found with no search.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "engine/heading.h"
#include "engine/slot_index.h"

namespace polyrail::engine {

class PackedMessages : public Hook<Working> {
 public:
  using Index = SlotIndex::Index;
  using Payload = std::unique_ptr<std::byte[]>;
  static constexpr Index none = SlotIndex::none;

  explicit PackedMessages(std::uint32_t peer_index) noexcept : peer_index_(peer_index) {}

  [[nodiscard]] std::uint32_t peer_index() const noexcept { return peer_index_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  // How many it has had room for, which is what its memory depends on.
  [[nodiscard]] std::size_t capacity() const noexcept { return slots_.size(); }

  // Copies the message, unless `owned` holds its payload. If it throws, nothing has changed.
  void push(const Unmatched& message, Payload&& owned = nullptr);
  // Gives an envelope its payload, on the same terms.
  void fill(Index index, ConstBytes payload, Payload&& owned, bool stashed);
  // Removes the message, and gives the storage of its payload if it has any of its own.
  Payload remove(Index index) noexcept;
  // Marks the messages of a channel that has ended. Returns how many of them are envelopes.
  std::uint32_t orphan_all(Status status) noexcept;
  // Moves all messages into a smaller store. If it throws, this one is as it was.
  [[nodiscard]] std::unique_ptr<PackedMessages> shrunk();

  // The result's `peer` is not set, and its payload is valid until the message is removed.
  [[nodiscard]] Unmatched read(Index index) const noexcept;
  [[nodiscard]] Index first() const noexcept { return first_; }
  [[nodiscard]] Index next(Index index) const noexcept;
  // The earliest that fits; the key's source is not looked at.
  [[nodiscard]] Index find(const Key& wanted, std::uint64_t ignore) const noexcept;
  // The envelope with this id, among those of the present channel.
  [[nodiscard]] Index find_envelope(std::uint64_t send) const noexcept;

 private:
  // A place in a circular list.
  struct Ring {
    Index older = none;
    Index newer = none;
  };

  // Words are arrays of bytes, so that a slot needs no padding.
  using Word = std::array<std::byte, 8>;

  struct Slot {
    Word tag{};
    Word data{};
    Word body{};  // the index of its Rest; or else an envelope's id, or a short payload
    Ring all;     // `newer` also chains the free slots
    Ring same_tag;
    std::uint16_t length = 0;
    std::uint8_t flags = 0;
    bool envelope : 1 = false;
    bool stashed : 1 = false;
    bool orphan : 1 = false;
    bool has_rest : 1 = false;
  };
  static_assert(sizeof(Slot) == 44);

  // What does not fit a slot.
  struct Rest {
    std::uint64_t send = 0;  // also chains the free ones
    std::size_t length = 0;
    wire::Offer offer{};
    wire::RailKey offer_key{};
    Payload payload{};
  };

  // An orphaned envelope has no use for its id, so its status stands there.
  [[nodiscard]] std::uint64_t send_of(const Slot& slot) const noexcept;
  [[nodiscard]] static Index rest_of(const Slot& slot) noexcept;
  [[nodiscard]] auto tag_keys() const noexcept;
  [[nodiscard]] auto send_keys() const noexcept;
  void describe(Slot& slot, const Unmatched& message, Payload&& owned);
  Payload free_rest(const Slot& slot) noexcept;
  void join(Ring Slot::* ring, Index& first, Index index) noexcept;
  void part(Ring Slot::* ring, Index& first, Index index) noexcept;

  std::uint32_t peer_index_;
  Index first_ = none;
  Index free_slot_ = none;
  Index free_rest_ = none;
  std::size_t size_ = 0;
  std::deque<Slot> slots_;
  std::deque<Rest> rests_;
  SlotIndex by_tag_;  // has the earliest message of each
  SlotIndex by_send_;
};

}  // namespace polyrail::engine
