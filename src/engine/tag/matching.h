// Pairs messages with receives: the earliest of either that fits. That costs the same at any depth,
// with or without ignore masks.
#pragma once

#include <array>
#include <vector>

#include "engine/tag/keyed_queues.h"
#include "engine/tag/message_indexes.h"
#include "engine/tag/packed_messages.h"

namespace polyrail::engine {

// Messages mostly come in the order of their receives. So a receive goes into the hash table, and
// into its owner's list, only once a message has passed it over, which happens to it at most once.
class PostedReceives {
 public:
  [[nodiscard]] bool empty() const noexcept { return fresh_.empty() && indexed_count_ == 0; }

  void add(Op& receive, List<Op, Owned>& owner) noexcept {
    receive.owner = &owner;
    fresh_.push(receive);
  }

  // Gives the first receive if it is the earliest that fits, as it mostly is; else null.
  [[gnu::always_inline]] [[nodiscard]] Op* first_if_fits(const Key& message) const noexcept {
    Op* const first = fresh_.first();
    return first != nullptr && indexed_count_ == 0 && fits(key_of(*first), first->ignore, message)
               ? first
               : nullptr;
  }
  // Removes that one. Returns whether any receive is left.
  [[gnu::always_inline]] bool remove_first() noexcept {
    fresh_.drop_first();
    return !fresh_.empty();
  }

  // Gives the earliest receive that fits, which stays posted.
  [[gnu::always_inline]] [[nodiscard]] Op* find(const Key& message) noexcept {
    if (Op* const earlier = indexed_count_ != 0 ? find_indexed(message) : nullptr) return earlier;
    while (Op* const receive = fresh_.first()) {
      if (fits(key_of(*receive), receive->ignore, message)) return receive;
      index(*receive);
    }
    return nullptr;
  }

  [[gnu::always_inline]] void remove(Op& receive) noexcept {
    if (receive.order != 0) [[unlikely]]
      return remove_indexed(receive);
    leave<InOrder>(receive);
  }

  // Afterwards the owners' lists are complete.
  void index_all() noexcept;

 private:
  // A message costs one look-up for each pattern in use. The first two are those with no mask.
  // Receives of further patterns are searched in order.
  static constexpr std::uint8_t most_patterns = 16;

  struct InUse {
    Pattern pattern;
    std::size_t receives = 0;
  };

  static Key indexed_key_of(const Op& receive) noexcept {
    Key key = key_of(receive);
    key.tag &= ~receive.ignore;
    key.pattern = receive.pattern;
    return key;
  }

  Op* find_indexed(const Key& message) noexcept;
  [[nodiscard]] std::uint8_t place_for(const Pattern& pattern) const noexcept;
  void index(Op& receive) noexcept;
  void remove_indexed(Op& receive) noexcept;

  List<Op, InOrder> fresh_;  // all posted later than any that was passed over
  std::size_t indexed_count_ = 0;
  std::uint64_t last_order_ = 0;
  std::uint32_t in_use_ = 0;  // a bit for each pattern that has receives
  std::array<InUse, most_patterns> patterns_{};
  KeyedQueues<indexed_key_of> indexed_;
  List<Op, InOrder> others_;
};

class UnexpectedMessages {
 public:
  // How many are ops. The others are packed, in a store for each peer.
  [[nodiscard]] std::size_t size() const noexcept { return entries_ - stores_; }
  [[nodiscard]] bool empty() const noexcept { return entries_ == 0; }

  [[nodiscard]] const List<PackedMessages, Working>& packed() const noexcept { return packed_; }
  void add(PackedMessages& store) noexcept {
    packed_.push(store);
    ++stores_;
    ++entries_;
  }
  void remove(PackedMessages& store) noexcept {
    leave<Working>(store);
    --stores_;
    --entries_;
  }
  void put_last(PackedMessages& store) noexcept {
    leave<Working>(store);
    packed_.push(store);
  }

  void add(Op& message) noexcept {
    arrivals_.push(message);
    ++entries_;
    if (!slots_.ops.empty()) [[unlikely]]
      index(message);
  }
  void remove(Op& message) noexcept {
    leave<InOrder>(message);
    --entries_;
    if (!slots_.ops.empty()) [[unlikely]]
      unindex(message);
  }

  // Gives the earliest op that fits.
  [[gnu::always_inline]] [[nodiscard]] Op* find(const Key& wanted, std::uint64_t ignore) noexcept {
    Op* message = arrivals_.first();
    for (int left = messages_searched; left > 0; --left, message = arrivals_.next(*message)) {
      if (message == nullptr || fits(wanted, ignore, key_of(*message))) return message;
    }
    return look_up(wanted, ignore);
  }

 private:
  // The ops in order, numbered for the indexes. It is empty while there are none of those.
  struct Slots {
    std::vector<Op*> ops;  // null once taken

    [[nodiscard]] Key key_at(SlotIndex::Index slot) const noexcept { return key_of(*ops[slot]); }
    [[nodiscard]] SlotIndex::Index first() const noexcept { return next(SlotIndex::none); }
    [[nodiscard]] SlotIndex::Index next(SlotIndex::Index slot) const noexcept;
  };

  Op* look_up(Key wanted, std::uint64_t ignore) noexcept;
  void index(Op& message) noexcept;
  void unindex(const Op& message) noexcept;
  void drop_indexes() noexcept;

  std::size_t entries_ = 0;  // ops and stores
  List<Op, InOrder> arrivals_;
  Slots slots_;
  MessageIndexes indexes_;
  List<PackedMessages, Working> packed_;
  std::size_t stores_ = 0;
};

}  // namespace polyrail::engine
