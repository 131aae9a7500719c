// The values that describe a one-sided operation. As in operation.h, name the fields that you set.
#pragma once

#include <polyrail/operation.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

namespace polyrail {

/// The most pieces in a batch, and the most pages in a list.
inline constexpr std::size_t max_pieces = std::size_t{1} << 22U;
/// The most bytes of operands in one atomic operation.
inline constexpr std::size_t max_atomic_bytes = 2048;

/// A peer's region, as Endpoint::import() gave it. It is valid on that endpoint until release().
struct Remote {
  std::uint64_t handle = 0;

  friend constexpr bool operator==(Remote, Remote) = default;
};

/// Counts operations as they end, silent ones too. Any thread may read it, and several endpoints
/// may share it. It must outlive the operations that name it.
struct Counter {
  std::atomic<std::uint64_t> succeeded{0};
  std::atomic<std::uint64_t> failed{0};
};

struct TransferOptions {
  void* context = nullptr;  ///< Comes back in the completion.
  /// If the operation succeeds, the target gets an Operation::notification with this as its `data`.
  std::optional<std::uint64_t> notify{};
  Counter* counter = nullptr;
  bool silent = false;  ///< Report a completion only if the operation fails.
  /// Report none if the operation succeeds within its call. The request's `id` is then 0.
  bool silent_at_once = false;
  /// Start this operation, and later ones, only once all earlier ones to the peer have ended.
  bool fence = false;
  MemoryKind memory = MemoryKind::detect;  ///< Of our own side.
  Priority priority = Priority::normal;
  /// Start this operation, and later ones to the peer, only once the work that this stream has now
  /// is done.
  CudaStream after{};
  std::array<std::uint64_t, 3> reserved{};
};

/// One piece of a batch: a buffer here, and where it starts in the peer's region.
struct WritePiece {
  ConstBytes local;
  std::uint64_t at = 0;
};

struct ReadPiece {
  Bytes local;
  std::uint64_t at = 0;
};

using PageList = std::span<const std::uint32_t>;

/// Where the pages lie on one side. With several layers and no `layer_stride`, layer `l` is the
/// region's buffer `l`, and its page `p` starts at offset `start + p * page_stride` in that buffer.
/// Otherwise the page starts at `start + l * layer_stride + p * page_stride` in the region.
struct PageGrid {
  /// An offset. In the second form, and a region with Addressing::address, it is an address.
  std::uint64_t start = 0;
  std::uint64_t page_stride = 0;  ///< 0 stands for the page size.
  /// For layers that are not buffers. One that cuts across a region's buffers gives out_of_bounds.
  std::uint64_t layer_stride = 0;
};

struct PageLayout {
  std::size_t page_bytes = 0;
  std::size_t layers = 1;  ///< The two lists are moved once for each.
  PageGrid local{};
  PageGrid remote{};
  std::array<std::uint64_t, 4> reserved{};
};

enum class AtomicOp : std::uint8_t {
  add,  ///< Integers wrap.
  min,  ///< With a NaN on either side, this and `max` change nothing.
  max,
  bit_and,  ///< The three bitwise ones take integers only.
  bit_or,
  bit_xor,
  swap,
  compare_swap,  ///< Compares bit patterns, also of floats.
  load,          ///< Changes nothing, and takes no operands.
};

enum class AtomicType : std::uint8_t { int32, uint32, int64, uint64, float32, float64 };

template <typename Value>
concept AtomicValue = std::is_arithmetic_v<Value> && (sizeof(Value) == 4 || sizeof(Value) == 8);

template <AtomicValue Value>
inline constexpr AtomicType atomic_type_of =
    std::is_floating_point_v<Value>
        ? (sizeof(Value) == 4 ? AtomicType::float32 : AtomicType::float64)
        : (std::is_signed_v<Value>
               ? (sizeof(Value) == 4 ? AtomicType::int32 : AtomicType::int64)
               : (sizeof(Value) == 4 ? AtomicType::uint32 : AtomicType::uint64));

/// One operation on each of several values that lie side by side. Each value is atomic by itself.
/// The buffers that are given have the same size, and need no alignment.
struct Atomic {
  AtomicOp op = AtomicOp::add;
  AtomicType type = AtomicType::uint64;
  ConstBytes operands{};  ///< Copied when posted.
  ConstBytes expected{};  ///< For compare_swap only. Copied when posted.
  Bytes previous{};       ///< If given, receives the values from before.
  std::array<std::uint64_t, 2> reserved{};
};

struct FlushOptions {
  void* context = nullptr;  ///< Comes back in the completion.
  std::array<std::uint64_t, 2> reserved{};
};

struct RevokeOptions {
  void* context = nullptr;  ///< Comes back in the completion.
  std::array<std::uint64_t, 2> reserved{};
};

}  // namespace polyrail
