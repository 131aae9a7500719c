// Pairs messages with receives: the earliest of either that fits. Exact tags cost the same at any
// depth; only ignore masks need a search.
#pragma once

#include <cstdint>

#include "base/list.h"
#include "engine/keyed_queues.h"
#include "engine/op.h"
#include "engine/packed_messages.h"

namespace polyrail::engine {

// Messages mostly come in the order of their receives. So a receive goes into the hash table, and
// into its owner's list, only once a message has passed it over, which happens to it at most once.
class PostedReceives {
 public:
  void add(Op& receive, List<Op, Owned>& owner) noexcept {
    receive.owner = &owner;
    fresh_.push(receive);
  }

  void remove(Op& receive) noexcept {
    leave<Owned>(receive);
    if (receive.order != 0) --passed_over_;
    if (receive.order != 0 && receive.ignore == 0) {
      exact_.remove(receive);
    } else {
      leave<InOrder>(receive);
    }
    receive.order = 0;
  }

  // The earliest that was not passed over.
  [[nodiscard]] Op* first_fresh() const noexcept { return fresh_.first(); }
  void remove_first_fresh() noexcept { fresh_.drop_first(); }
  [[nodiscard]] bool any_passed_over() const noexcept { return passed_over_ != 0; }

  // Afterwards the owners' lists are complete.
  void pass_over_all() noexcept {
    while (Op* const receive = fresh_.first()) pass_over(*receive);
  }

  [[nodiscard]] Op* find_passed_over(const Key& message) noexcept {
    Op* best = exact_.front(message);
    Op* const any = exact_.front({.tag = message.tag, .tagged = message.tagged});
    if (best == nullptr || (any != nullptr && any->order < best->order)) best = any;
    for (Op* op = masked_.first(); op != nullptr; op = masked_.next(*op)) {
      if (best != nullptr && best->order < op->order) break;
      if (fits(key_of(*op), op->ignore, message)) return op;
    }
    return best;
  }

  [[nodiscard]] Op* find(const Key& message) noexcept {
    if (Op* const earlier = passed_over_ != 0 ? find_passed_over(message) : nullptr) return earlier;
    while (Op* const receive = fresh_.first()) {
      if (fits(key_of(*receive), receive->ignore, message)) return receive;
      pass_over(*receive);
    }
    return nullptr;
  }

 private:
  void pass_over(Op& receive) noexcept {
    leave<InOrder>(receive);
    receive.order = ++last_order_;
    ++passed_over_;
    receive.owner->push(receive);
    if (receive.ignore != 0) {
      masked_.push(receive);
    } else {
      exact_.push(receive);
    }
  }

  List<Op, InOrder> fresh_;  // all posted later than any that was passed over
  std::size_t passed_over_ = 0;
  std::uint64_t last_order_ = 0;
  KeyedQueues<&Op::by_source, key_of> exact_;
  List<Op, InOrder> masked_;
};

class UnmatchedMessages {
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
    by_source_.push(message);
    by_tag_.push(message);
    arrivals_.push(message);
    ++entries_;
  }

  void remove(Op& message) noexcept {
    by_source_.remove(message);
    by_tag_.remove(message);
    leave<InOrder>(message);
    --entries_;
  }

  // `of_source` lists the messages of wanted.source in order, and is null for any source.
  [[nodiscard]] Op* find(const Key& wanted, std::uint64_t ignore,
                         const List<Op, Owned>* of_source) noexcept {
    if (ignore == 0) return of_source != nullptr ? by_source_.front(wanted) : by_tag_.front(wanted);
    return of_source != nullptr ? search(*of_source, wanted, ignore)
                                : search(arrivals_, wanted, ignore);
  }

 private:
  template <typename Role>
  static Op* search(const List<Op, Role>& list, const Key& wanted, std::uint64_t ignore) noexcept {
    for (Op* op = list.first(); op != nullptr; op = list.next(*op)) {
      if (op->state == State::unmatched && fits(wanted, ignore, key_of(*op))) return op;
    }
    return nullptr;
  }

  KeyedQueues<&Op::by_source, key_of> by_source_;
  KeyedQueues<&Op::by_tag, sourceless_key_of> by_tag_;
  List<Op, InOrder> arrivals_;
  List<PackedMessages, Working> packed_;
  std::size_t stores_ = 0;
  std::size_t entries_ = 0;  // ops and stores
};

}  // namespace polyrail::engine
