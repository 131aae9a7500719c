#include "engine/tag/matching.h"

#include <bit>

namespace polyrail::engine {

[[gnu::noinline]] Op* PostedReceives::look_up(Key message) noexcept {
  if (Op* const indexed = find_indexed(message)) return indexed;
  while (Op* const receive = first_unindexed()) {
    if (fits(key_of(*receive), receive->ignore, message)) return receive;
    index(*receive);
  }
  return nullptr;
}

Op* PostedReceives::find_indexed(const Key& message) noexcept {
  Op* best = nullptr;
  for (std::uint32_t left = in_use_; left != 0; left &= left - 1) {
    const auto place = static_cast<std::uint8_t>(std::countr_zero(left));
    Key key = place == most_patterns ? Key{} : patterns_[place].pattern.reduce(message);
    key.pattern = place;
    for (Op* each = indexed_.front(key); each != nullptr; each = indexed_.next(*each)) {
      if (best != nullptr && best->order < each->order) break;
      if (place == most_patterns && !fits(key_of(*each), each->ignore, message)) continue;
      best = each;
      break;
    }
  }
  return best;
}

// Returns the pattern's index in `patterns_`, or most_patterns if no place is free.
std::uint8_t PostedReceives::place_for(const Pattern& pattern) const noexcept {
  if (pattern.ignore == 0) return pattern.directed ? 1 : 0;
  std::uint8_t vacant = most_patterns;
  for (std::uint8_t place = 2; place < most_patterns; ++place) {
    if (patterns_[place].pattern == pattern) return place;
    if (patterns_[place].receives == 0) vacant = std::min(vacant, place);
  }
  return vacant;
}

void PostedReceives::index(Op& receive) noexcept {
  last_indexed_ = &receive;
  receive.order = ++last_order_;
  receive.owner->push(receive);
  const Pattern pattern = pattern_of(key_of(receive), receive.ignore);
  receive.pattern = place_for(pattern);
  patterns_[receive.pattern].pattern = pattern;
  ++patterns_[receive.pattern].receives;
  in_use_ |= 1U << receive.pattern;
  indexed_.push(receive);
}

void PostedReceives::index_all() noexcept {
  while (Op* const receive = first_unindexed()) index(*receive);
}

[[gnu::noinline]] void PostedReceives::unindex(Op& receive) noexcept {
  if (last_indexed_ == &receive) last_indexed_ = all_.previous(receive);
  leave<Owned>(receive);
  receive.order = 0;
  indexed_.remove(receive);
  if (--patterns_[receive.pattern].receives == 0) in_use_ &= ~(1U << receive.pattern);
}

// The slot after `none` is the first.
SlotIndex::Index UnexpectedMessages::Slots::next(SlotIndex::Index slot) const noexcept {
  while (++slot < ops.size()) {
    if (ops[slot] != nullptr) return slot;
  }
  return SlotIndex::none;
}

[[gnu::noinline]] Op* UnexpectedMessages::look_up(Key wanted, std::uint64_t ignore) noexcept {
  Op* message = arrivals_.first();
  if (slots_.ops.empty()) {
    try {
      slots_.ops.reserve(2 * size());
    } catch (const std::bad_alloc&) {
      while (message != nullptr && !fits(wanted, ignore, key_of(*message)))
        message = arrivals_.next(*message);
      return message;
    }
    arrivals_.for_each([&](Op& each) { index(each); });
  }
  const SlotIndex::Index slot = indexes_.find(slots_, wanted, ignore);
  return slot != SlotIndex::none ? slots_.ops[slot] : nullptr;
}

[[gnu::noinline]] void UnexpectedMessages::index(Op& message) noexcept {
  message.slot = static_cast<SlotIndex::Index>(slots_.ops.size());
  try {
    slots_.ops.push_back(&message);
  } catch (const std::bad_alloc&) {
    return drop_indexes();
  }
  indexes_.add(slots_, message.slot);
}

// Slots are not reused. Numbering the messages afresh once most slots are vacant costs each message
// a fixed amount.
[[gnu::noinline]] void UnexpectedMessages::unindex(const Op& message) noexcept {
  if (size() <= slots_.ops.size() / 8) return drop_indexes();
  indexes_.remove(slots_, message.slot);
  slots_.ops[message.slot] = nullptr;
}

void UnexpectedMessages::drop_indexes() noexcept {
  indexes_.clear();
  slots_.ops.clear();
}

}  // namespace polyrail::engine
