// Atomic operations, with the CPU's own instructions. All are sequentially consistent, so that a
// value can serve as a lock or a flag.
#pragma once

#include <polyrail/operation.h>
#include <polyrail/transfer.h>

#include <atomic>
#include <bit>
#include <utility>

#include "base/bytes.h"

namespace polyrail::memory {

struct Arithmetic {
  AtomicOp op{};
  AtomicType type{};

  [[nodiscard]] constexpr bool is_known() const noexcept {
    const bool bitwise = op >= AtomicOp::bit_and && op <= AtomicOp::bit_xor;
    return op <= AtomicOp::load && type <= (bitwise ? AtomicType::uint64 : AtomicType::float64);
  }
  [[nodiscard]] constexpr std::size_t value_bytes() const noexcept {
    return type <= AtomicType::uint32 || type == AtomicType::float32 ? 4 : 8;
  }
  // Each value takes no input, an operand, or an operand and the value that is expected.
  [[nodiscard]] constexpr std::size_t inputs() const noexcept {
    if (op == AtomicOp::load) return 0;
    return op == AtomicOp::compare_swap ? 2 : 1;
  }
};

// Where the next values come from and go to. None needs to be aligned.
struct Operands {
  const std::byte* given = nullptr;
  const std::byte* expected = nullptr;
  std::byte* previous = nullptr;  // may be null
};

// Applies the arithmetic to each of the `values`, and moves the operands past them.
void apply(Arithmetic arithmetic, Bytes values, Operands& operands) noexcept;

// Replaces the cell's value by what `change` makes of it. Returns the bits from before.
template <typename Value, typename Bits, typename Change>
Bits update_cell(std::atomic_ref<Bits> cell, Change change) noexcept {
  Bits old = cell.load();
  while (!cell.compare_exchange_weak(old, std::bit_cast<Bits>(change(std::bit_cast<Value>(old))))) {
  }
  return old;
}

template <typename Value, typename Bits>
[[gnu::always_inline]] inline Bits apply_one(AtomicOp op, std::atomic_ref<Bits> cell, Bits given,
                                             Bits expected) noexcept {
  const auto value = std::bit_cast<Value>(given);
  switch (op) {
    case AtomicOp::add:
      if constexpr (std::is_integral_v<Value>) return cell.fetch_add(given);
      return update_cell<Value>(cell, [&](Value old) { return old + value; });
    case AtomicOp::min:
      return update_cell<Value>(cell, [&](Value old) { return value < old ? value : old; });
    case AtomicOp::max:
      return update_cell<Value>(cell, [&](Value old) { return value > old ? value : old; });
    case AtomicOp::bit_and:
      return cell.fetch_and(given);
    case AtomicOp::bit_or:
      return cell.fetch_or(given);
    case AtomicOp::bit_xor:
      return cell.fetch_xor(given);
    case AtomicOp::swap:
      return cell.exchange(given);
    case AtomicOp::compare_swap:
      cell.compare_exchange_strong(expected, given);
      return expected;
    case AtomicOp::load:
      break;
  }
  return cell.load();
}

// Does what apply() does, for aligned values of one type.
template <typename Value>
[[gnu::always_inline]] inline void apply_aligned(AtomicOp op, Bytes values,
                                                 Operands& operands) noexcept {
  using Bits = std::conditional_t<sizeof(Value) == 4, std::uint32_t, std::uint64_t>;
  const auto take = [](const std::byte*& from) {
    return load<Bits>(std::exchange(from, from + sizeof(Bits)));
  };
  const std::size_t inputs = Arithmetic{.op = op}.inputs();
  for (; values.size() >= sizeof(Bits); values = values.subspan(sizeof(Bits))) {
    const Bits given = inputs >= 1 ? take(operands.given) : 0;
    const Bits expected = inputs == 2 ? take(operands.expected) : 0;
    const Bits old = apply_one<Value>(op, std::atomic_ref(*reinterpret_cast<Bits*>(values.data())),
                                      given, expected);
    if (operands.previous != nullptr) operands.previous = store(operands.previous, old);
  }
}

}  // namespace polyrail::memory
