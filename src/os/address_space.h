// What is mapped where in this process.
#pragma once

#include <polyrail/operation.h>

#include <algorithm>
#include <cstdint>
#include <functional>

namespace polyrail::os {

// The addresses from `begin` up to `end`.
struct Extent {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  static Extent of(ConstBytes bytes) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
    return {address, address + bytes.size()};
  }

  [[nodiscard]] std::uint64_t size() const noexcept { return end - begin; }
  [[nodiscard]] ConstBytes bytes() const noexcept {
    return {reinterpret_cast<const std::byte*>(begin), size()};
  }
  [[nodiscard]] bool contains(Extent other) const noexcept {
    return begin <= other.begin && other.end <= end;
  }
  [[nodiscard]] bool overlaps(Extent other) const noexcept {
    return begin < other.end && other.begin < end;
  }
  [[nodiscard]] Extent joined(Extent other) const noexcept {
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  // Returns the overlap of the two extents, which must not be empty.
  [[nodiscard]] Extent within(Extent other) const noexcept {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // `unit` is a power of two.
  [[nodiscard]] Extent aligned(std::uint64_t unit) const noexcept {
    return {begin & ~(unit - 1), (end + unit - 1) & ~(unit - 1)};
  }
  bool operator==(const Extent&) const = default;
};

inline constexpr Extent all_addresses{0, UINT64_MAX};

std::uint64_t page_bytes() noexcept;
// Returns false only if the kernel says that a load from the address would fault. It costs a system
// call.
bool can_read(std::uint64_t address) noexcept;
// These return whether the CPU could read, or write, all of the memory with no fault. The first
// costs a system call for each page.
bool is_readable(ConstBytes memory) noexcept;
bool is_writable(ConstBytes memory) noexcept;

// Describes one mapping, as the kernel lists it.
struct MappedArea {
  Extent extent;
  bool readable = false;
  bool writable = false;
  bool shared = false;
  std::uint64_t device = 0;  // the dev_t of its file, or 0 if it has none

  [[nodiscard]] bool anonymous() const noexcept { return !shared && device == 0; }
};

// Shows `accepts` each mapping that `extent` lies in, in rising order, until it gives false. The
// result is also false if a part of `extent` is not mapped, or /proc cannot be read.
bool all_mappings(Extent extent, const std::function<bool(const MappedArea&)>& accepts) noexcept;

// Does to the pages of `extent` what a store would, and changes no byte: afterwards none is the
// zero page, or shared with a forked process. Returns false if it cannot, as for read-only memory.
bool unshare_pages(Extent extent) noexcept;

}  // namespace polyrail::os
