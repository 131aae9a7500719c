// An interpreter for the integer part of PTX, so that the kernel that ships is the one tested. It
// has no floats, calls, shared memory or barriers, and says so when it meets one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace polyrail::test::cuda::ptx {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// clang-format off
enum class Opcode : std::uint8_t {
  move, convert, add, subtract, multiply, divide, remainder, minimum, maximum, negate,
  bit_and, bit_or, bit_xor, bit_not, shift_left, shift_right, compare, select,
  branch, finish, fence, load_parameter, load, store,
};
// clang-format on

struct Type {
  std::uint8_t bits = 0;
  bool is_signed = false;
};

// Registers, special registers and constants all are places in one array.
using Slot = std::uint16_t;
inline constexpr Slot always = 0;  // holds 1
inline constexpr Slot zero = 1;
// x, y and z of each.
inline constexpr Slot thread_index = 2;
inline constexpr Slot block_size = 5;
inline constexpr Slot block_index = 8;
inline constexpr Slot grid_size = 11;
inline constexpr Slot lane = 14;
inline constexpr Slot first_free_slot = 15;

struct Instruction {
  Opcode opcode = Opcode::finish;
  Type type{};  // of the operands
  Type result{};
  Slot guard = always;
  bool negated = false;
  std::array<Slot, 4> slots{zero, zero, zero, zero};  // the result first; or a vector's elements
  std::uint8_t elements = 1;
  std::array<bool, 3> holds_if{};  // of a comparison: less, equal, greater
  Slot address = zero;
  std::int64_t offset = 0;  // from the address; or the instruction that a branch goes to
  int line = 0;
};

struct Kernel {
  struct Parameter {
    std::size_t offset;
    std::size_t size;
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t most_threads = 1024;
  std::vector<Instruction> code;
  std::vector<std::uint64_t> slots;  // as a thread finds them
};

std::vector<Kernel> parse(std::string_view text);

class Memory {
 public:
  // Throws Error unless the kernel may touch these bytes.
  virtual std::byte* at(std::uint64_t address, std::size_t size, bool writing) = 0;

 protected:
  ~Memory() = default;
};

using Extent = std::array<unsigned, 3>;

struct Launch {
  Extent grid{};
  Extent block{};
  std::vector<std::byte> parameters{};
};

// Runs each thread of one block to its end, the last first.
void run_block(const Kernel& kernel, const Launch& launch, std::uint64_t block, Memory& memory);

}  // namespace polyrail::test::cuda::ptx
