// The values of the atomic test. Under --verify, addition number N turns message N of the pattern
// into message N + 1. So either side knows, from a count alone, what every value has to be.
#pragma once

#include <polyrail/transfer.h>

#include <cstddef>
#include <cstdint>

namespace polyrail::cli {

// Gives the widest integers that make up so many bytes.
AtomicType type_of_values(std::size_t bytes);

// Writes the operands of that addition. `operands` has at most max_atomic_bytes.
void fill_operands(Bytes operands, std::uint64_t round, std::uint64_t addition);

}  // namespace polyrail::cli
