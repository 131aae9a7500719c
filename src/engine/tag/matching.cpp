#include "engine/tag/matching.h"

#include <bit>

namespace polyrail::engine {

Op* PostedReceives::find_indexed(const Key& message) noexcept {
  Op* best = nullptr;
  for (std::uint32_t left = in_use_; left != 0; left &= left - 1) {
    const auto place = static_cast<std::uint8_t>(std::countr_zero(left));
    Key key = patterns_[place].pattern.reduce(message);
    key.pattern = place;
    Op* const found = indexed_.front(key);
    if (found != nullptr && (best == nullptr || found->order < best->order)) best = found;
  }
  for (Op* other = others_.first(); other != nullptr; other = others_.next(*other)) {
    if (best != nullptr && best->order < other->order) break;
    if (fits(key_of(*other), other->ignore, message)) return other;
  }
  return best;
}

// Gives most_patterns if there is no place for it.
std::uint8_t PostedReceives::place_for(const Pattern& pattern) const noexcept {
  if (pattern.ignore == 0) return pattern.directed ? 1 : 0;
  std::uint8_t vacant = most_patterns;
  for (std::uint8_t place = 2; place < most_patterns; ++place) {
    if (patterns_[place].pattern == pattern) return place;
    if (patterns_[place].receives == 0) vacant = std::min(vacant, place);
  }
  return vacant;
}

[[gnu::noinline]] void PostedReceives::index(Op& receive) noexcept {
  leave<InOrder>(receive);
  receive.order = ++last_order_;
  ++indexed_count_;
  receive.owner->push(receive);
  const Pattern pattern = pattern_of(key_of(receive), receive.ignore);
  receive.pattern = place_for(pattern);
  if (receive.pattern == most_patterns) return others_.push(receive);
  patterns_[receive.pattern].pattern = pattern;
  ++patterns_[receive.pattern].receives;
  in_use_ |= 1U << receive.pattern;
  indexed_.push(receive);
}

void PostedReceives::index_all() noexcept {
  while (Op* const receive = fresh_.first()) index(*receive);
}

[[gnu::noinline]] void PostedReceives::remove_indexed(Op& receive) noexcept {
  leave<Owned>(receive);
  --indexed_count_;
  receive.order = 0;
  if (receive.pattern == most_patterns) return leave<InOrder>(receive);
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

// Slots are not reused. Numbering afresh once most are vacant costs each message a fixed amount.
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
