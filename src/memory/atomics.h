// Atomic operations, with the CPU's own instructions.
#pragma once

#include <polyrail/operation.h>
#include <polyrail/transfer.h>

namespace polyrail::memory {

struct Arithmetic {
  AtomicOp op{};
  AtomicType type{};

  [[nodiscard]] bool is_known() const noexcept;
  [[nodiscard]] std::size_t value_bytes() const noexcept;
  // For each value: none, an operand, or an operand and what is expected.
  [[nodiscard]] std::size_t inputs() const noexcept;
};

// Where the next values come from and go to. None needs to be aligned.
struct Operands {
  const std::byte* given = nullptr;
  const std::byte* expected = nullptr;
  std::byte* previous = nullptr;  // may be null
};

// Applies it to each of the `values`, and moves the operands past them.
void apply(Arithmetic arithmetic, Bytes values, Operands& operands) noexcept;

}  // namespace polyrail::memory
