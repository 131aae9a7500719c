// A first-in, first-out queue of ops for each key, in a hash table. A long queue slows no other.
#pragma once

#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include "engine/tag/key.h"

namespace polyrail::engine {

template <Key (*KeyOf)(const Op&)>
class KeyedQueues {
 public:
  [[nodiscard]] Op* front(const Key& key) noexcept { return *find(key); }
  // Returns the next op with the same key, or null after the last.
  [[nodiscard]] Op* next(const Op& op) noexcept {
    return op.by_key.next != front(KeyOf(op)) ? op.by_key.next : nullptr;
  }

  void push(Op& op) noexcept {
    Op** const slot = find(KeyOf(op));
    KeyHook& hook = op.by_key;
    if (Op* const first = *slot) {
      hook.next = first;
      hook.previous = first->by_key.previous;
      hook.previous->by_key.next = &op;
      first->by_key.previous = &op;
      return;
    }
    hook = {.next = &op, .previous = &op, .chain = nullptr};
    *slot = &op;
    if (++keys_ > buckets_.size() / 2) [[unlikely]]
      grow();
  }

  void remove(Op& op) noexcept {
    Op** const slot = find(KeyOf(op));
    const KeyHook& hook = op.by_key;
    if (hook.next == &op) {
      *slot = hook.chain;
      --keys_;
      return;
    }
    hook.next->by_key.previous = hook.previous;
    hook.previous->by_key.next = hook.next;
    if (*slot == &op) {
      hook.next->by_key.chain = hook.chain;
      *slot = hook.next;
    }
  }

 private:
  static constexpr unsigned first_bits = 8;

  // Returns the link that points to the key's first op, or the null link at the end of its bucket.
  Op** find(const Key& key) noexcept {
    Op** slot = &buckets_[hash_of(key) >> shift_];
    while (*slot != nullptr && KeyOf(**slot) != key) slot = &(*slot)->by_key.chain;
    return slot;
  }

  // Without the memory to grow, the table is only slower.
  [[gnu::noinline]] void grow() noexcept {
    std::vector<Op*> old;
    try {
      old.resize(buckets_.size() * 2);
    } catch (const std::bad_alloc&) {
      return;
    }
    old.swap(buckets_);
    --shift_;
    for (Op* first : old) {
      while (first != nullptr) {
        *find(KeyOf(*first)) = first;
        first = std::exchange(first->by_key.chain, nullptr);
      }
    }
  }

  std::vector<Op*> buckets_ = std::vector<Op*>(std::size_t{1} << first_bits);
  unsigned shift_ = 64 - first_bits;
  std::size_t keys_ = 0;
};

}  // namespace polyrail::engine
