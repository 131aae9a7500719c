#include "memory/atomics.h"

#include <atomic>
#include <bit>
#include <mutex>
#include <utility>

#include "base/bytes.h"
#include "os/fork.h"

namespace polyrail::memory {
namespace {

// Everything here is sequentially consistent, so that a value can serve as a lock or a flag.

// `change` gives the new value for an old one. Returns the old one's bits.
template <typename Value, typename Bits, typename Change>
Bits update(std::atomic_ref<Bits> cell, Change change) noexcept {
  Bits old = cell.load();
  while (!cell.compare_exchange_weak(old, std::bit_cast<Bits>(change(std::bit_cast<Value>(old))))) {
  }
  return old;
}

template <typename Value, typename Bits>
Bits apply_one(AtomicOp op, std::atomic_ref<Bits> cell, Bits given, Bits expected) noexcept {
  const auto value = std::bit_cast<Value>(given);
  switch (op) {
    case AtomicOp::add:
      if constexpr (std::is_integral_v<Value>) return cell.fetch_add(given);
      return update<Value>(cell, [&](Value old) { return old + value; });
    case AtomicOp::min:
      return update<Value>(cell, [&](Value old) { return value < old ? value : old; });
    case AtomicOp::max:
      return update<Value>(cell, [&](Value old) { return value > old ? value : old; });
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

template <typename Bits>
Bits take_operand(const std::byte*& from) noexcept {
  return load<Bits>(std::exchange(from, from + sizeof(Bits)));
}

// No instruction changes a misaligned value atomically on every CPU. Only this process applies
// atomics to a region that allows such values, so a lock orders them: the one that a forked child
// never finds held.
template <typename Value, typename Bits>
Bits apply_misaligned(AtomicOp op, std::byte* at, Bits given, Bits expected) noexcept {
  const std::lock_guard lock(os::fork_mutex());
  Bits cell = load<Bits>(at);
  const Bits old = apply_one<Value>(op, std::atomic_ref(cell), given, expected);
  if (cell != old) store(at, cell);
  return old;
}

template <typename Value>
void apply_all(Arithmetic arithmetic, Bytes values, Operands& operands) noexcept {
  using Bits = std::conditional_t<sizeof(Value) == 4, std::uint32_t, std::uint64_t>;
  const std::size_t inputs = arithmetic.inputs();
  const bool aligned = reinterpret_cast<std::uintptr_t>(values.data()) % sizeof(Bits) == 0;
  for (; values.size() >= sizeof(Bits); values = values.subspan(sizeof(Bits))) {
    const Bits given = inputs >= 1 ? take_operand<Bits>(operands.given) : 0;
    const Bits expected = inputs == 2 ? take_operand<Bits>(operands.expected) : 0;
    const Bits old =
        aligned ? apply_one<Value>(arithmetic.op,
                                   std::atomic_ref(*reinterpret_cast<Bits*>(values.data())), given,
                                   expected)
                : apply_misaligned<Value>(arithmetic.op, values.data(), given, expected);
    if (operands.previous != nullptr) operands.previous = store(operands.previous, old);
  }
}

}  // namespace

bool Arithmetic::is_known() const noexcept {
  const bool bitwise = op >= AtomicOp::bit_and && op <= AtomicOp::bit_xor;
  return op <= AtomicOp::load && type <= (bitwise ? AtomicType::uint64 : AtomicType::float64);
}

std::size_t Arithmetic::value_bytes() const noexcept {
  return type <= AtomicType::uint32 || type == AtomicType::float32 ? 4 : 8;
}

std::size_t Arithmetic::inputs() const noexcept {
  if (op == AtomicOp::load) return 0;
  return op == AtomicOp::compare_swap ? 2 : 1;
}

void apply(Arithmetic arithmetic, Bytes values, Operands& operands) noexcept {
  switch (arithmetic.type) {
    case AtomicType::int32:
      return apply_all<std::int32_t>(arithmetic, values, operands);
    case AtomicType::uint32:
      return apply_all<std::uint32_t>(arithmetic, values, operands);
    case AtomicType::int64:
      return apply_all<std::int64_t>(arithmetic, values, operands);
    case AtomicType::uint64:
      return apply_all<std::uint64_t>(arithmetic, values, operands);
    case AtomicType::float32:
      return apply_all<float>(arithmetic, values, operands);
    case AtomicType::float64:
      return apply_all<double>(arithmetic, values, operands);
  }
}

}  // namespace polyrail::memory
