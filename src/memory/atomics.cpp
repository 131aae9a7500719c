#include "memory/atomics.h"

#include <mutex>

#include "os/fork.h"

namespace polyrail::memory {
namespace {

// No instruction changes a misaligned value atomically on every CPU. Only this process applies
// atomics to a region that allows such values, so a lock orders them: the one that a forked child
// never finds held.
template <typename Value>
void apply_all(AtomicOp op, Bytes values, Operands& operands) noexcept {
  using Bits = std::conditional_t<sizeof(Value) == 4, std::uint32_t, std::uint64_t>;
  if (reinterpret_cast<std::uintptr_t>(values.data()) % sizeof(Bits) == 0)
    return apply_aligned<Value>(op, values, operands);
  for (; values.size() >= sizeof(Bits); values = values.subspan(sizeof(Bits))) {
    const std::lock_guard lock(os::fork_mutex());
    const Bits old = load<Bits>(values.data());
    Bits cell = old;
    apply_aligned<Value>(op, std::as_writable_bytes(std::span(&cell, 1)), operands);
    if (cell != old) store(values.data(), cell);
  }
}

}  // namespace

void apply(Arithmetic arithmetic, Bytes values, Operands& operands) noexcept {
  switch (arithmetic.type) {
    case AtomicType::int32:
      return apply_all<std::int32_t>(arithmetic.op, values, operands);
    case AtomicType::uint32:
      return apply_all<std::uint32_t>(arithmetic.op, values, operands);
    case AtomicType::int64:
      return apply_all<std::int64_t>(arithmetic.op, values, operands);
    case AtomicType::uint64:
      return apply_all<std::uint64_t>(arithmetic.op, values, operands);
    case AtomicType::float32:
      return apply_all<float>(arithmetic.op, values, operands);
    case AtomicType::float64:
      return apply_all<double>(arithmetic.op, values, operands);
  }
}

}  // namespace polyrail::memory
