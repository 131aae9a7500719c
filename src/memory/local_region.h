// A region as its owner keeps it, and the lease that an engine needs to touch it.
#pragma once

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "device/placement.h"
#include "memory/region_descriptor.h"
#include "memory/region_directory.h"
#include "memory/region_pins.h"
#include "memory/store.h"

namespace polyrail::memory {

// The allocations that a region's buffers lie in.
using Holdings = std::vector<std::shared_ptr<Allocation>>;

// Only its RegionTable changes a region.
class LocalRegion : Immovable {
 public:
  LocalRegion(std::vector<std::byte> bytes, std::shared_ptr<const device::Placement> where,
              bool may_remap = false)
      : key(std::move(bytes)),
        descriptor(key),
        placement(std::move(where)),
        remappable(may_remap) {}

  // `live_` and `users_` are sequentially consistent: either a user sees the revocation, or the
  // revoker sees the user.
  [[nodiscard]] bool live() const noexcept { return live_.load(); }
  [[nodiscard]] bool enter() noexcept {
    users_.fetch_add(1);
    if (live()) return true;
    leave();
    return false;
  }
  void leave() noexcept { users_.fetch_sub(1); }

  // These two may be used between enter() and leave().
  [[nodiscard]] DirectoryEntry& entry() const noexcept { return *entry_; }
  void count(wire::Verb verb) noexcept {
    if (descriptor.key.counted) entry_->count(verb);
  }

  const std::vector<std::byte> key;
  const RegionDescriptor descriptor;
  const std::shared_ptr<const device::Placement> placement;  // null if it is all host memory
  const bool remappable;                                     // then `pins` stays empty
  RegionPins pins;                                           // between enter() and leave()
  std::atomic<bool> used_caches{false};  // some transfer has had cached pins in place of those

 private:
  friend class RegionTable;

  std::atomic<bool> live_{true};
  std::atomic<std::uint64_t> users_{0};
  DirectoryEntry own_entry_{};  // for one that has no slot, or has given it back
  DirectoryEntry* entry_ = &own_entry_;
  Holdings holdings_;
  bool quiet_ = false;
};

// While a lease is held, the region's revocation does not complete.
class Lease : Immovable {
 public:
  Lease() = default;
  ~Lease() { reset(); }

  // Fills an empty lease. False if the region is revoked.
  [[nodiscard]] bool take(LocalRegion& region) noexcept {
    if (region.enter()) region_ = &region;
    return region_ != nullptr;
  }
  void reset() noexcept {
    if (region_ != nullptr) std::exchange(region_, nullptr)->leave();
  }

 private:
  LocalRegion* region_ = nullptr;
};

}  // namespace polyrail::memory
