// A userfaultfd that traps no fault, and only tells when watched memory loses its pages.
#pragma once

#include <cstdint>
#include <optional>

#include "os/address_space.h"
#include "os/fd.h"

namespace polyrail::os {

struct MemoryChange {
  Extent extent;
  // By madvise: the mapping stays, and the pages go only after the change has been read.
  bool discard = false;
};

class Userfault {
 public:
  Userfault();  // throws Error

  // Splits any mapping that `pages` covers only in part. False for memory of a kind that cannot be
  // watched, or that another userfaultfd has.
  [[nodiscard]] bool watch(Extent pages) const noexcept;
  // The thread that made a change sleeps until this call has taken it.
  [[nodiscard]] std::optional<MemoryChange> read() const noexcept;
  // False from before a watched mapping goes until after that change has been read. Polling the
  // descriptor is not enough: the address is free again before the change is queued.
  [[nodiscard]] bool settled() const noexcept;
  // Ends every watch, and takes no lock. The descriptor becomes a copy of `stand_in`.
  void abandon(int stand_in) const noexcept;

  [[nodiscard]] int descriptor() const noexcept { return fd_.get(); }

 private:
  Fd fd_;
};

}  // namespace polyrail::os
