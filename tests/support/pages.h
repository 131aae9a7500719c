// A mapping that is all the test's own, to unmap, replace and move as it likes.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <span>

#include "support/descriptor.h"

namespace polyrail::test {

inline const std::size_t page = getpagesize();

inline void map_at(std::span<std::byte> where, int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
                   int fd = -1) {
  if (mmap(where.data(), where.size(), PROT_READ | PROT_WRITE, flags, fd, 0) != where.data()) {
    throw std::system_error(errno, std::generic_category(), "mmap");
  }
}

// Inaccessible memory on both sides keeps the kernel from merging it with a neighbour.
class Pages {
 public:
  // It starts on a multiple of `alignment` pages.
  explicit Pages(std::size_t count, std::size_t alignment = 1)
      : reserved_((count + alignment + 1) * page),
        reservation_(mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    const std::size_t unit = alignment * page;
    const std::uintptr_t start = (reinterpret_cast<std::uintptr_t>(reservation_) / unit + 1) * unit;
    all_ = {reinterpret_cast<std::byte*>(start), count * page};
    map_at(all_);
  }
  ~Pages() { munmap(reservation_, reserved_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  [[nodiscard]] std::span<std::byte> all() const { return all_; }
  [[nodiscard]] std::span<std::byte> at(std::size_t first, std::size_t count = 1) const {
    return all_.subspan(first * page, count * page);
  }
  [[nodiscard]] std::uint64_t address(std::size_t index = 0) const {
    return reinterpret_cast<std::uintptr_t>(all_.data()) + (index * page);
  }

 private:
  std::size_t reserved_;
  void* reservation_;
  std::span<std::byte> all_;
};

}  // namespace polyrail::test
