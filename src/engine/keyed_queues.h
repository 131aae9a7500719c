// A first-in, first-out queue of ops for each key, in a hash table. A long queue slows no other.
#pragma once

#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include "engine/op.h"

namespace polyrail::engine {

inline constexpr std::uint32_t any_source = any_peer.index;

struct Key {
  std::uint64_t tag = 0;
  std::uint32_t source = any_source;
  bool tagged = false;

  friend bool operator==(const Key&, const Key&) = default;
};

// Its high bits are the good ones.
inline std::uint64_t hash_of(const Key& key) noexcept {
  return (key.tag + (key.source * 0xd6e8feb86659fd93U)) * 0x9e3779b97f4a7c15U;
}

[[gnu::always_inline]] inline bool fits(const Key& wanted, std::uint64_t ignore,
                                        const Key& message) noexcept {
  return wanted.tagged == message.tagged && ((wanted.tag ^ message.tag) & ~ignore) == 0 &&
         (wanted.source == any_source || wanted.source == message.source);
}

inline Key key_of(const Op& op) noexcept {
  return {.tag = op.result.tag, .source = op.result.peer.index, .tagged = op.result.tagged};
}

inline Key sourceless_key_of(const Op& op) noexcept {
  return {.tag = op.result.tag, .source = any_source, .tagged = op.result.tagged};
}

template <KeyHook Op::* Links, Key (*KeyOf)(const Op&)>
class KeyedQueues {
 public:
  [[nodiscard]] Op* front(const Key& key) noexcept { return *find(key); }

  void push(Op& op) noexcept {
    Op** const slot = find(KeyOf(op));
    KeyHook& hook = op.*Links;
    if (Op* const first = *slot) {
      hook.next = first;
      hook.previous = (first->*Links).previous;
      (hook.previous->*Links).next = &op;
      (first->*Links).previous = &op;
      return;
    }
    hook = {.next = &op, .previous = &op, .chain = nullptr};
    *slot = &op;
    if (++keys_ > buckets_.size() / 2) [[unlikely]]
      grow();
  }

  void remove(Op& op) noexcept {
    Op** const slot = find(KeyOf(op));
    const KeyHook& hook = op.*Links;
    if (hook.next == &op) {
      *slot = hook.chain;
      --keys_;
      return;
    }
    (hook.next->*Links).previous = hook.previous;
    (hook.previous->*Links).next = hook.next;
    if (*slot == &op) {
      (hook.next->*Links).chain = hook.chain;
      *slot = hook.next;
    }
  }

 private:
  static constexpr unsigned first_bits = 8;

  // The pointer to the key's first op, or the null at the end of its bucket.
  Op** find(const Key& key) noexcept {
    Op** slot = &buckets_[hash_of(key) >> shift_];
    while (*slot != nullptr && KeyOf(**slot) != key) slot = &((*slot)->*Links).chain;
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
        first = std::exchange((first->*Links).chain, nullptr);
      }
    }
  }

  std::vector<Op*> buckets_ = std::vector<Op*>(std::size_t{1} << first_bits);
  unsigned shift_ = 64 - first_bits;
  std::size_t keys_ = 0;
};

}  // namespace polyrail::engine
