#include "engine/core/peers.h"

#include <utility>

#include "engine/core/upcalls.h"

namespace polyrail::engine {

PeerRecord* PeerTable::find_identity(std::uint64_t identity) const noexcept {
  const auto found = by_identity_.find(identity);
  return found == by_identity_.end() ? nullptr : records_[found->second].get();
}

PeerRecord* PeerTable::admit(std::uint64_t identity, ConstBytes address) {
  if (first_vacant_ == UINT32_MAX) {
    if (slots_ == max_peers) return nullptr;
    PeerRecord& fresh = *records_.emplace_back(std::make_unique<PeerRecord>());
    fresh.handle.index = first_vacant_ = slots_++;
    fresh.identity = UINT32_MAX;
  }
  PeerRecord& record = *records_[first_vacant_];
  record.address.assign(address.begin(), address.end());
  by_identity_.emplace(identity, first_vacant_);
  first_vacant_ = static_cast<std::uint32_t>(record.identity);
  revoke_handles(record);
  record.identity = identity;
  record.standing = Standing::guest;
  record.status = Status::ok;
  if (auto known = remembered_.extract(identity)) record.untold = std::move(known.mapped());
  return &record;
}

// Without the memory for it, it is forgotten as the oldest would be.
void PeerTable::remember(PeerRecord& record) noexcept {
  std::unique_ptr<Untold> untold = std::move(record.untold);
  if (!untold || untold->empty()) return;
  try {
    remembered_order_.push_back(record.identity);
    remembered_.emplace(record.identity, std::move(untold));
  } catch (const std::bad_alloc&) {
    return;
  }
  if (remembered_order_.size() <= max_remembered_peers) return;
  const std::uint64_t oldest = remembered_order_.front();
  remembered_order_.pop_front();
  remembered_.erase(oldest);
}

void PeerTable::vacate(PeerRecord& record) noexcept {
  remember(record);
  by_identity_.erase(record.identity);
  revoke_handles(record);
  record.standing = Standing::vacant;
  record.status = Status::unknown_peer;
  record.departed = false;
  record.address = std::vector<std::byte>();
  record.detail.reset();
  record.origin.reset();
  record.identity = std::exchange(first_vacant_, record.handle.index);
}

void PeerTable::note_departure(PeerRecord& record) {
  if (record.departed) return;
  departed_.push_back(record.handle);
  record.departed = true;
  // Two for each one added, so that the queue shrinks again after guests with unread messages.
  for (int i = 0; i < 2 && departed_.size() > max_departed_guests; ++i) {
    PeerRecord* const oldest = find(departed_.front());
    departed_.pop_front();
    if (oldest == nullptr) continue;
    if (oldest->standing != Standing::guest || oldest->channel) {
      oldest->departed = false;
    } else if (!has_unexpected(*oldest)) {
      vacate(*oldest);
    } else {
      departed_.push_back(oldest->handle);
    }
  }
}

}  // namespace polyrail::engine
