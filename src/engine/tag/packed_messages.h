// One peer's unexpected messages, in order, at about 50 bytes each. They take the place of ops once
// there are many. A message is found by its tag, and an RTS by its id, with no search.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>

#include "engine/tag/heading.h"
#include "engine/tag/message_indexes.h"

namespace polyrail::engine {

class PackedMessages : public Hook<Working> {
 public:
  using Index = SlotIndex::Index;
  using Payload = std::unique_ptr<std::byte[]>;
  static constexpr Index none = SlotIndex::none;

  explicit PackedMessages(std::uint32_t peer_index) noexcept : peer_index_(peer_index) {}

  [[nodiscard]] std::uint32_t peer_index() const noexcept { return peer_index_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  // Returns how many slots the store has made, which is what its memory depends on.
  [[nodiscard]] std::size_t capacity() const noexcept { return slots_.size(); }

  // Copies the message, unless `owned` holds its payload. If it throws, nothing has changed.
  void push(const Unexpected& message, Payload&& owned = nullptr);
  // Gives an RTS its payload. It treats `owned` and failure as push() does.
  void fill(Index index, ConstBytes payload, Payload&& owned, bool stashed);
  // Removes the message, and gives the storage of its payload if it has any of its own.
  Payload remove(Index index) noexcept;
  // Marks the messages of a channel that has ended. Returns how many of them are RTS frames.
  std::uint32_t orphan_all(Status status) noexcept;
  // Moves all messages into a smaller store. If it throws, this one is as it was.
  [[nodiscard]] std::unique_ptr<PackedMessages> shrunk();

  // The result's `peer` is not set, and its payload is valid until the message is removed.
  [[nodiscard]] Unexpected read(Index index) const noexcept;
  [[nodiscard]] Index first() const noexcept { return first_; }
  [[nodiscard]] Index next(Index index) const noexcept;
  // Returns the earliest message that fits, or `none`. The key's source is not looked at.
  [[nodiscard]] Index find(const Key& wanted, std::uint64_t ignore) noexcept;
  [[nodiscard]] Key key_at(Index index) const noexcept;
  // Returns the RTS with this id among those of the present channel, or `none`.
  [[nodiscard]] Index find_rts(std::uint64_t send) const noexcept;

 private:
  // Words are arrays of bytes, so that a slot needs no padding.
  using Word = std::array<std::byte, 8>;

  struct Slot {
    Word tag{};
    Word data{};
    Word body{};    // the index of its Rest; or else an RTS's id, or a short payload
    SlotLinks all;  // `newer` also chains the free slots
    std::uint16_t length = 0;
    std::uint8_t flags = 0;
    bool rts : 1 = false;
    bool stashed : 1 = false;
    bool orphan : 1 = false;
    bool has_rest : 1 = false;
  };
  static_assert(sizeof(Slot) == 36);

  // Holds the part of a message that does not fit its slot.
  struct Rest {
    std::uint64_t send = 0;  // also chains the free ones
    std::size_t length = 0;
    wire::Offer offer{};
    wire::RailKey offer_key{};
    Payload payload{};
  };

  // Returns the message's id. An orphaned RTS has no use for one, so its status stands there.
  [[nodiscard]] std::uint64_t send_of(const Slot& slot) const noexcept;
  [[nodiscard]] static Index rest_of(const Slot& slot) noexcept;
  [[nodiscard]] auto send_keys() const noexcept;
  [[nodiscard]] auto links() noexcept;
  void describe(Slot& slot, const Unexpected& message, Payload&& owned);
  Payload free_rest(const Slot& slot) noexcept;

  std::uint32_t peer_index_;
  Index first_ = none;
  Index free_slot_ = none;
  Index free_rest_ = none;
  std::size_t size_ = 0;
  std::deque<Slot> slots_;
  std::deque<Rest> rests_;
  MessageIndexes by_tag_;
  SlotIndex by_send_;
};

}  // namespace polyrail::engine
