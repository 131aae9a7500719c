// The peers that have been lent the whole of one pin. A pin's key lets its holder read all of it,
// so only these may be given that key for the sake of a part.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "os/address_space.h"

namespace polyrail::memory {

// A peer's identity.
enum class Borrower : std::uint64_t { unknown = 0 };

class Borrowers {
 public:
  // Whether the pin of `pinned` may serve to lend `wanted`. If so, the loan is noted.
  bool admit(os::Extent pinned, os::Extent wanted, Borrower peer) noexcept {
    const bool known = peer != Borrower::unknown && std::ranges::count(latest_, peer) != 0;
    if (known || pinned != wanted) return known && pinned.contains(wanted);
    std::shift_right(latest_.begin(), latest_.end(), 1);
    latest_.front() = peer;
    return true;
  }

 private:
  std::array<Borrower, 8> latest_{};  // one that is forgotten only costs another pin
};

}  // namespace polyrail::memory
