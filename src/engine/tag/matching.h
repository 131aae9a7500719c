// Pairs a message with the earliest receive that fits, and a receive with the earliest message.
// That costs the same at any depth, with or without ignore masks.
#pragma once

#include <array>
#include <vector>

#include "engine/tag/keyed_queues.h"
#include "engine/tag/message_indexes.h"
#include "engine/tag/packed_messages.h"

namespace polyrail::engine {

// What a look at the first few entries of a queue has found.
struct Glance {
  Op* op = nullptr;     // the earliest that fits
  bool deeper = false;  // none of them fits, but a further one may
};

template <typename Fits>
[[gnu::always_inline]] inline Glance glance_at(const List<Op, InOrder>& queue, int depth,
                                               Fits is_fit) noexcept {
#pragma GCC unroll 1
  for (Op* each = queue.first(); each != nullptr; each = queue.next(*each)) {
    if (is_fit(*each)) [[likely]]
      return {.op = each};
    if (--depth == 0) return {.deeper = queue.next(*each) != nullptr};
  }
  return {};
}

// Messages mostly match one of the first few receives. So a receive is indexed, which puts it in
// the hash table and in its owner's list, only once a message has had to search further than that
// and has not fitted it. The indexed receives are therefore always the earliest.
class PostedReceives {
 public:
  [[nodiscard]] bool empty() const noexcept { return all_.empty(); }

  void add(Op& receive, List<Op, Owned>& owner) noexcept {
    receive.owner = &owner;
    all_.push(receive);
  }

  // So many receives are searched before the index is.
  static constexpr int searched = 4;

  [[gnu::always_inline]] [[nodiscard]] Glance glance(const Key& message,
                                                     int depth = searched) const noexcept {
    return glance_at(all_, depth,
                     [&](const Op& op) { return fits(key_of(op), op.ignore, message); });
  }

  // Gives the earliest receive that fits, which stays posted.
  [[nodiscard]] Op* find(const Key& message) noexcept {
    const auto [near, deeper] = glance(message);
    return deeper ? look_up(message) : near;
  }

  [[gnu::always_inline]] void remove(Op& receive) noexcept {
    if (is_indexed(receive)) [[unlikely]]
      unindex(receive);
    all_.remove(receive);
  }
  static bool is_indexed(const Op& receive) noexcept { return receive.order != 0; }

  // Indexes every receive, so that the owners' lists are complete.
  void index_all() noexcept;

 private:
  // A message costs one look-up for each pattern in use. The first two patterns are those with no
  // mask. Receives of patterns beyond this number are searched in order.
  static constexpr std::uint8_t most_patterns = 16;

  struct InUse {
    Pattern pattern;
    std::size_t receives = 0;
  };

  static Key indexed_key_of(const Op& receive) noexcept {
    if (receive.pattern == most_patterns) return {.pattern = most_patterns};
    Key key = key_of(receive);
    key.tag &= ~receive.ignore;
    key.pattern = receive.pattern;
    return key;
  }

  [[nodiscard]] Op* first_unindexed() const noexcept {
    return last_indexed_ != nullptr ? all_.next(*last_indexed_) : all_.first();
  }
  Op* look_up(Key message) noexcept;
  Op* find_indexed(const Key& message) noexcept;
  [[nodiscard]] std::uint8_t place_for(const Pattern& pattern) const noexcept;
  void index(Op& receive) noexcept;
  void unindex(Op& receive) noexcept;

  List<Op, InOrder> all_;
  Op* last_indexed_ = nullptr;
  std::uint64_t last_order_ = 0;
  std::uint32_t in_use_ = 0;                         // a bit for each pattern that has receives
  std::array<InUse, most_patterns + 1> patterns_{};  // the last stands for all further ones
  KeyedQueues<indexed_key_of> indexed_;
};

class UnexpectedMessages {
 public:
  // Returns how many messages are ops. The others are packed, in a store for each peer.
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
    arrivals_.remove(message);
    --entries_;
    if (!slots_.ops.empty()) [[unlikely]]
      unindex(message);
  }

  // Whether add() and remove() would make no call, and no message is packed.
  [[nodiscard]] bool is_simple() const noexcept { return slots_.ops.empty() && stores_ == 0; }

  // Looks only at ops.
  [[gnu::always_inline]] [[nodiscard]] Glance glance(const Key& wanted,
                                                     std::uint64_t ignore) const noexcept {
    return glance_at(arrivals_, messages_searched,
                     [&](const Op& op) { return fits(wanted, ignore, key_of(op)); });
  }

  // Gives the earliest op that fits.
  [[gnu::always_inline]] [[nodiscard]] Op* find(const Key& wanted, std::uint64_t ignore) noexcept {
    const auto [near, deeper] = glance(wanted, ignore);
    return deeper ? look_up(wanted, ignore) : near;
  }

 private:
  // Numbers the ops in order, for the indexes. `ops` is empty while no index exists.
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
