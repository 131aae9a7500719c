#include "rail/shm/peer_store.h"

#include <algorithm>

namespace polyrail::rail::shm {
namespace {

// A process may have only 65,530 mappings by default, for all its peers and its own needs.
constexpr std::size_t kept_mappings = 256;

}  // namespace

bool PeerStore::open() noexcept {
  if (file_bytes_ != 0) return true;
  const os::Fd& file = connection_.peer_store();
  if (file && os::is_safe_to_map(file, memory::directory_bytes)) file_bytes_ = os::size_of(file);
  failed_ |= file_bytes_ == 0;
  return file_bytes_ != 0;
}

memory::DirectoryEntry* PeerStore::entry_of(const wire::RegionKey& key) noexcept {
  if (directory_.data() == nullptr && open() &&
      !directory_.map(connection_.peer_store(), memory::directory_bytes)) {
    error_ = errno;
    failed_ = true;
  }
  if (directory_.data() == nullptr || key.slot >= memory::max_regions) return nullptr;
  return reinterpret_cast<memory::DirectoryEntry*>(directory_.data()) + key.slot;
}

std::shared_ptr<const os::Mapping> PeerStore::map(const wire::RailKey& allocation) {
  if (!open() || !wire::RailKey{.length = file_bytes_}.covers(allocation.key, allocation.length)) {
    return nullptr;
  }
  const auto known = allocations_.find(allocation.key);
  // One of another length was mapped for a key that turned out to be foreign.
  if (known != allocations_.end() && known->second->size() == allocation.length)
    return known->second;
  if (allocations_.size() >= sweep_at_) {
    std::erase_if(allocations_, [](const auto& entry) { return entry.second.use_count() == 1; });
    sweep_at_ = allocations_.size() + std::max(allocations_.size(), kept_mappings);
  }
  auto mapping = std::make_shared<os::Mapping>();
  if (!mapping->map(connection_.peer_store(), allocation.length, allocation.key)) {
    error_ = errno;
    failed_ = true;
    return nullptr;
  }
  return allocations_[allocation.key] = std::move(mapping);
}

std::string PeerStore::why_not() const {
  if (error_ != 0) return os::describe_error("the peer's shared memory cannot be mapped", error_);
  if (!connection_.same_user()) return "the peer is another user's";
  return "the peer's shared memory did not arrive; see ulimit -n and ulimit -f on both sides";
}

}  // namespace polyrail::rail::shm
