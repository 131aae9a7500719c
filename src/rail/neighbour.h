// The process at the other end of a link over shared memory, as the memory that both map shows
// it. Copies and claims keep this record alive after their link has closed.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "base/immovable.h"

namespace polyrail::rail {

// The word in which two processes share out the pieces of one copy. claims.h has its layout.
struct Slot {
  alignas(64) std::atomic<std::uint64_t> word;
};

// The rail fills the fields in before the link carries its first frame.
class Neighbour : Immovable {
 public:
  // Makes a system call, and any thread may ask. Once this is false, the peer writes no more.
  [[nodiscard]] virtual bool is_present() const noexcept = 0;

  // Whether the peer lives and still holds its end. Otherwise, bytes read from it mean nothing.
  [[nodiscard]] bool is_open() const noexcept { return shut->load() == 0 && is_present(); }
  // Whether a setting of the peer's rules direct copies out. Relaxed: the hint carries no data.
  [[nodiscard]] bool declines() const noexcept {
    return declining->load(std::memory_order_relaxed) != 0;
  }
  // Whether over half of our slots are free. The rest are kept for messages, which cannot be copied
  // directly without one.
  [[nodiscard]] bool has_slots_to_spare() const noexcept {
    return slots_used_ - free_slots_.size() < own_slots.size() / 2;
  }

  const std::atomic<std::uint32_t>* shut = nullptr;  // not 0 once the peer has closed the link
  const std::atomic<std::uint32_t>* declining = nullptr;
  std::span<Slot> own_slots;
  std::span<Slot> peer_slots;
  bool same_user = false;
  bool same_process = false;

 protected:
  ~Neighbour() = default;

  // Only Claims changes these.
  friend class Claims;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t slots_used_ = 0;  // the own slots from this one on have never been taken
  std::uint32_t tickets_ = 0;
};

}  // namespace polyrail::rail
