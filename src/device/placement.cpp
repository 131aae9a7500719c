#include "device/placement.h"

#include "memory/walk.h"

namespace polyrail::device {

void Placement::add(const std::optional<Allocation>& allocation) {
  if (allocation && device < 0) device = allocation->device;
  spread |= allocation && allocation->device != device;
  uniform &= allocation && allocation->ordinary && allocation->device == device;
  allocations.push_back(allocation.value_or(Allocation{}));
}

void Survey::add(ConstBytes buffer) {
  if (buffer.empty()) return;
  const std::uint64_t address = memory::address_of(buffer.data());
  const auto holder = known_.upper_bound(address);
  if (holder != known_.end() && holder->second <= address &&
      buffer.size() <= holder->first - address) {
    return;
  }
  if (const std::optional<Allocation> found = locator_.locate(buffer, hint_)) {
    placement_.add(found);
    known_[found->base + found->bytes] = found->base;
  } else {
    placement_.uniform = false;
  }
}

std::shared_ptr<const Placement> Survey::take() {
  if (placement_.device < 0) return nullptr;
  return std::make_shared<const Placement>(std::move(placement_));
}

}  // namespace polyrail::device
