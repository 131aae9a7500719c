// Asks the kernel whether memory can be written, so that a copy into it need not fault.
#pragma once

#include <linux/futex.h>
#include <polyrail/operation.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace polyrail::os {

// Has the kernel add zero to one word of each page, atomically, which changes nothing.
inline bool is_writable(ConstBytes memory) noexcept {
  constexpr std::uintptr_t least_page = 4096;
  const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
  std::uint32_t unwatched = 0;
  for (std::uintptr_t at = start; at < start + memory.size(); at = (at | (least_page - 1)) + 1) {
    if (syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, 0, at - (at % sizeof unwatched),
                FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) < 0 &&
        errno == EFAULT) {
      return false;
    }
  }
  return true;
}

}  // namespace polyrail::os
