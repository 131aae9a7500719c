// Memory that peers may read and write. docs/one-sided.md explains the rules behind these calls.
#pragma once

#include <polyrail/export.h>
#include <polyrail/operation.h>
#include <polyrail/status.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace polyrail {

namespace runtime {
struct OwnedMemory;
struct OwnedRegion;
}  // namespace runtime

/// What a key lets a peer do. Combine them with `|`.
enum class Access : std::uint8_t {
  none = 0,  ///< For a region that is only the local side of paged transfers.
  read = 1,
  write = 2,
  read_write = 3,
  atomic = 4,  ///< Every atomic operation, with the values that it gives back.
  all = 7,
};

constexpr Access operator|(Access one, Access other) noexcept {
  return static_cast<Access>(static_cast<unsigned>(one) | static_cast<unsigned>(other));
}

/// How a peer names a byte of a region.
enum class Addressing : std::uint8_t {
  offset,   ///< From 0, with the buffers end to end in the order given.
  address,  ///< By its virtual address at the owner. The buffers must not overlap.
};

struct RegionOptions {
  /// Unique among the context's live regions. Left empty, it is random and so cannot be guessed.
  std::optional<std::uint64_t> id{};
  Addressing addressing = Addressing::offset;
  bool counted = false;  ///< Keep Region::counts(), which slows each operation a little.
  MemoryKind memory = MemoryKind::detect;
  /// The buffers may be unmapped and mapped again while no operation is using them. The region then
  /// keeps no pin, and each transfer pins the pages that are there at the time.
  bool remappable = false;
  /// Access::atomic allows only operations that give no value back.
  bool blind_atomics = false;
  /// A value need not be aligned. One that is not is atomic only among peers' operations.
  bool unaligned_atomics = false;
  std::array<std::uint64_t, 4> reserved{};
};

/// Peers' operations on a region that have succeeded. Each counts once, after its last byte.
struct RegionCounts {
  std::uint64_t writes = 0;
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  std::array<std::uint64_t, 4> reserved{};
};

/// Made by Context::expose(). Peers reach it through any endpoint of that context. Thread-safe.
class POLYRAIL_API Region {
 public:
  /// An empty region, like one that was moved from: its id is 0, and it has no key.
  Region() noexcept;
  /// Revokes the region, and waits until it is quiet unless revoke() has reported `unfenced`.
  ~Region();
  Region(Region&& other) noexcept;
  Region& operator=(Region&& other) noexcept;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  /// Gives the id, which is enough for Endpoint::import() where there is no room for a key.
  [[nodiscard]] std::uint64_t id() const noexcept;
  /// Versioned bytes for Endpoint::import(). Share them as you would a password.
  [[nodiscard]] std::vector<std::byte> key() const;
  /// Returns the size of the key, and copies it if it fits. Otherwise `out` is left as it was.
  [[nodiscard]] std::size_t pack_key(Bytes out) const noexcept;
  /// The counts are all zero unless the region is `counted`.
  [[nodiscard]] RegionCounts counts() const noexcept;

  /// Ends all access, and frees the id. Gives ok once no more bytes can land in the buffers, and
  /// their pins are gone; or `unfenced` after `timeout`, if a peer was stopped in the middle of a
  /// copy. Then call it again.
  Status revoke(std::chrono::nanoseconds timeout) noexcept;

 private:
  friend class Context;
  friend class Endpoint;
  std::unique_ptr<runtime::OwnedRegion> owned_;
};

/// Made by Context::allocate(): zeroed memory on a page boundary, which peers on this host map.
class POLYRAIL_API Memory {
 public:
  /// No memory, like an object that was moved from.
  Memory() noexcept;
  /// Frees the memory, once no region lies in it.
  ~Memory();
  Memory(Memory&& other) noexcept;
  Memory& operator=(Memory&& other) noexcept;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  [[nodiscard]] Bytes bytes() const noexcept;

 private:
  friend class Context;
  std::unique_ptr<runtime::OwnedMemory> owned_;
};

}  // namespace polyrail
