// A userfaultfd that traps no fault, and only tells when watched memory loses its pages.
#pragma once

#include <cstdint>
#include <optional>

#include "os/address_space.h"
#include "os/fd.h"

namespace polyrail::os {

struct MemoryChange {
  Extent extent;
  bool discard = false;  // a mapping stays there, but with other pages
};

struct MemoryEvent {
  // The pages of a discard go only after the event has been read.
  MemoryChange change;
  Extent moved_to{};  // where mremap has put the mapping, which takes its watch along
};

enum class Watch : std::uint8_t {
  kept,      // every change so far has been read
  missing,   // the pages are not all in one watched mapping
  changing,  // some watched mapping is going, and that has yet to be read
};

class Userfault {
 public:
  Userfault();  // throws Error

  // Watches the pages, which splits any mapping that they cover only in part. Returns false for
  // memory of a kind that cannot be watched, or that another userfaultfd has.
  [[nodiscard]] bool watch(Extent pages) const noexcept;
  // The thread that made a change sleeps until this call has taken it.
  [[nodiscard]] std::optional<MemoryEvent> read() const noexcept;
  // Asks the kernel about private anonymous pages, in a time that does not grow with their number.
  // Polling the descriptor would not do: an address is free again before its change is queued, and
  // shmat replaces a mapping with no event at all.
  [[nodiscard]] Watch check(Extent pages) const noexcept;
  // Ends every watch, and takes no lock. The descriptor becomes a copy of `stand_in`.
  void abandon(int stand_in) const noexcept;

  [[nodiscard]] int descriptor() const noexcept { return fd_.get(); }

 private:
  Fd fd_;
};

}  // namespace polyrail::os
