// Subtracts one message of the pattern from the next, value by value.
#include "perf/sums.h"

#include <array>

#include "base/bytes.h"
#include "perf/pattern.h"

namespace polyrail::cli {
namespace {

template <typename Value>
void subtract(Bytes from, ConstBytes amounts) {
  for (std::size_t at = 0; at < from.size(); at += sizeof(Value))
    store(&from[at], load<Value>(&from[at]) - load<Value>(&amounts[at]));
}

}  // namespace

AtomicType type_of_values(std::size_t bytes) {
  return bytes % sizeof(std::uint64_t) == 0 ? AtomicType::uint64 : AtomicType::uint32;
}

void fill_operands(Bytes operands, std::uint64_t round, std::uint64_t addition) {
  std::array<std::byte, max_atomic_bytes> storage;
  const Bytes before = Bytes{storage}.first(operands.size());
  Pattern{round, addition}.fill(before);
  Pattern{round, addition + 1}.fill(operands);
  if (type_of_values(operands.size()) == AtomicType::uint64) {
    subtract<std::uint64_t>(operands, before);
  } else {
    subtract<std::uint32_t>(operands, before);
  }
}

}  // namespace polyrail::cli
