// Runs the threads of a kernel, one after another.
#include <algorithm>
#include <cstring>

#include "models/cuda/ptx.h"

namespace polyrail::test::cuda::ptx {
namespace {

// The low bits of `value`, extended to 64 as the type says.
std::uint64_t as(Type type, std::uint64_t value) {
  const unsigned spare = 64U - type.bits;
  value <<= spare;
  return type.is_signed ? static_cast<std::int64_t>(value) >> spare : value >> spare;
}

bool less(Type type, std::uint64_t a, std::uint64_t b) {
  return type.is_signed ? static_cast<std::int64_t>(a) < static_cast<std::int64_t>(b) : a < b;
}

std::uint64_t quotient(Type type, std::uint64_t a, std::uint64_t b) {
  if (b == 0) throw Error("a division by zero");
  return type.is_signed ? static_cast<std::int64_t>(a) / static_cast<std::int64_t>(b) : a / b;
}

std::uint64_t compute(const Instruction& it, const std::uint64_t* slots) {
  const Type type = it.type;
  const std::uint64_t a = as(type, slots[it.slots[1]]);
  const std::uint64_t b = as(type, slots[it.slots[2]]);
  const std::uint64_t c = slots[it.slots[3]];
  // A shift's count has 32 bits, whatever the type.
  const auto count = static_cast<std::uint32_t>(slots[it.slots[2]]);
  // clang-format off
  switch (it.opcode) {
    case Opcode::add: return a + b;
    case Opcode::subtract: return a - b;
    case Opcode::multiply: return (a * b) + c;
    case Opcode::divide: return quotient(type, a, b);
    case Opcode::remainder: return a - (quotient(type, a, b) * b);
    case Opcode::minimum: return less(type, a, b) ? a : b;
    case Opcode::maximum: return less(type, a, b) ? b : a;
    case Opcode::negate: return -a;
    case Opcode::bit_and: return a & b;
    case Opcode::bit_or: return a | b;
    case Opcode::bit_xor: return a ^ b;
    case Opcode::bit_not: return ~a;
    case Opcode::shift_left: return count < 64 ? a << count : 0;
    case Opcode::shift_right:
      if (type.is_signed) return static_cast<std::int64_t>(a) >> std::min(count, 63U);
      return count < 64 ? a >> count : 0;
    case Opcode::compare: return it.holds_if[a == b ? 1 : less(type, a, b) ? 0 : 2] ? 1 : 0;
    case Opcode::select: return (c & 1U) != 0 ? a : b;
    default: return a;
  }
  // clang-format on
}

void load(const Instruction& it, const std::byte* from, std::uint64_t* slots) {
  const std::size_t size = it.type.bits / 8;
  std::array<std::byte, 40> bytes{};
  std::memcpy(bytes.data(), from, size * it.elements);
  for (std::size_t i = 0; i < it.elements; ++i) {
    std::uint64_t value = 0;
    std::memcpy(&value, &bytes[i * size], sizeof value);
    slots[it.slots[i]] = as(it.type, value);
  }
}

void store(const Instruction& it, std::byte* to, const std::uint64_t* slots) {
  const std::size_t size = it.type.bits / 8;
  std::array<std::byte, 40> bytes{};
  for (std::size_t i = 0; i < it.elements; ++i) {
    std::memcpy(&bytes[i * size], &slots[it.slots[i]], sizeof *slots);
  }
  std::memcpy(to, bytes.data(), size * it.elements);
}

void access(const Instruction& it, const Launch& launch, std::uint64_t* slots, Memory& memory) {
  const std::size_t size = it.type.bits / 8 * it.elements;
  const std::uint64_t address = slots[it.address] + it.offset;
  if (address % size != 0) throw Error("a misaligned address");
  if (it.opcode == Opcode::store) {
    store(it, memory.at(address, size, true), slots);
  } else if (it.opcode == Opcode::load) {
    load(it, memory.at(address, size, false), slots);
  } else {
    if (address + size > launch.parameters.size()) throw Error("a read past the parameters");
    load(it, &launch.parameters[address], slots);
  }
}

void run_thread(const Kernel& kernel, const Launch& launch, std::uint64_t* slots, Memory& memory) {
  const Instruction* next = kernel.code.data();
  try {
    while (true) {
      const Instruction& it = *next++;
      if (((slots[it.guard] & 1U) != 0) == it.negated || it.opcode == Opcode::fence) continue;
      if (it.opcode == Opcode::finish) return;
      if (it.opcode == Opcode::branch) {
        next = kernel.code.data() + it.offset;
      } else if (it.opcode >= Opcode::load_parameter) {
        access(it, launch, slots, memory);
      } else {
        slots[it.slots[0]] = as(it.result, compute(it, slots));
      }
    }
  } catch (const Error& error) {
    throw Error("line " + std::to_string(next[-1].line) + ": " + error.what());
  }
}

void set_index(std::uint64_t* slots, const Extent& extent, std::uint64_t flat) {
  for (const unsigned size : extent) {
    *slots++ = flat % size;
    flat /= size;
  }
}

}  // namespace

void run_block(const Kernel& kernel, const Launch& launch, std::uint64_t block, Memory& memory) {
  std::vector<std::uint64_t> slots;
  for (unsigned thread = launch.block[0] * launch.block[1] * launch.block[2]; thread-- != 0;) {
    slots = kernel.slots;
    std::ranges::copy(launch.block, &slots[block_size]);
    std::ranges::copy(launch.grid, &slots[grid_size]);
    set_index(&slots[thread_index], launch.block, thread);
    set_index(&slots[block_index], launch.grid, block);
    slots[lane] = thread % 32;
    run_thread(kernel, launch, slots.data(), memory);
  }
}

}  // namespace polyrail::test::cuda::ptx
