// Pairs messages with receives: the earliest of either that fits. Exact tags cost the same at any
// depth; only ignore masks need a search.
#pragma once

#include <cstdint>

#include "base/list.h"
#include "engine/keyed_queues.h"
#include "engine/op.h"

namespace polyrail::engine {

inline bool fits(const Key& wanted, std::uint64_t ignore, const Key& message) noexcept {
  return wanted.tagged == message.tagged && ((wanted.tag ^ message.tag) & ~ignore) == 0 &&
         (wanted.source == any_source || wanted.source == message.source);
}

class PostedReceives {
 public:
  void add(Op& receive) noexcept {
    receive.order = ++posted_;
    if (receive.ignore != 0) {
      masked_.push(receive);
    } else {
      exact_.push(receive);
      ++count_of(receive);
    }
  }

  void remove(Op& receive) noexcept {
    if (receive.ignore != 0) {
      leave<InOrder>(receive);
    } else {
      exact_.remove(receive);
      --count_of(receive);
    }
  }

  [[nodiscard]] Op* find(const Key& message) noexcept {
    Op* best = directed_ != 0 ? exact_.front(message) : nullptr;
    if (undirected_ != 0) {
      Op* const any = exact_.front({.tag = message.tag, .tagged = message.tagged});
      if (best == nullptr || (any != nullptr && any->order < best->order)) best = any;
    }
    for (Op* op = masked_.first(); op != nullptr; op = masked_.next(*op)) {
      if (best != nullptr && best->order < op->order) break;
      if (fits(key_of(*op), op->ignore, message)) return op;
    }
    return best;
  }

 private:
  std::size_t& count_of(const Op& receive) noexcept {
    return receive.result.peer.index == any_source ? undirected_ : directed_;
  }

  KeyedQueues<&Op::by_source, key_of> exact_;
  List<Op, InOrder> masked_;
  std::size_t directed_ = 0;  // of those in exact_
  std::size_t undirected_ = 0;
  std::uint64_t posted_ = 0;
};

class UnmatchedMessages {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void add(Op& message) noexcept {
    by_source_.push(message);
    by_tag_.push(message);
    arrivals_.push(message);
    ++size_;
  }

  void remove(Op& message) noexcept {
    by_source_.remove(message);
    by_tag_.remove(message);
    leave<InOrder>(message);
    --size_;
  }

  // `of_source` lists the messages of wanted.source in order, and is null for any source.
  [[nodiscard]] Op* find(const Key& wanted, std::uint64_t ignore,
                         const List<Op, Owned>* of_source) noexcept {
    if (size_ == 0) return nullptr;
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
  std::size_t size_ = 0;
};

}  // namespace polyrail::engine
