// Memory shared with another process. It has no name, so nothing is left behind.
#pragma once

#include <polyrail/operation.h>

#include "base/immovable.h"
#include "os/fd.h"

namespace polyrail::os {

// Makes memory that is zeroed, and sealed against resizing. On failure the result is empty, and
// errno is set.
Fd make_shared_memory(std::size_t size) noexcept;
// Returns whether touching the memory's first `size` bytes is safe, whatever its maker does later.
bool is_safe_to_map(const Fd& memory, std::size_t size) noexcept;
// Returns 0 on failure.
std::uint64_t size_of(const Fd& memory) noexcept;
// Where the kernel does not overcommit, takes the pages now: running out at a fault would be a
// SIGBUS. On failure it returns false and sets errno.
bool commit_if_strict(const Fd& memory, std::uint64_t offset, std::size_t size);
// Gives the pages back, whoever maps them. They read as zeros afterwards.
void free_pages(const Fd& memory, std::uint64_t offset, std::size_t size) noexcept;

enum class InChild : std::uint8_t { absent, shared };

class Mapping : Immovable {
 public:
  Mapping() = default;
  ~Mapping();

  // Maps the memory, and may be called only once. On failure it returns false and sets errno.
  [[nodiscard]] bool map(const Fd& memory, std::size_t size, std::uint64_t offset = 0,
                         InChild in_child = InChild::absent) noexcept;
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }

 private:
  Bytes bytes_;
};

}  // namespace polyrail::os
