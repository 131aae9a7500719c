#include "rail/shm/shm_gpu_path.h"

#include <algorithm>

namespace polyrail::rail::shm {
namespace {

// Shows the region's key digest in one of our words, which other visits to it share.
class DirectoryVisit final : public Visit {
 public:
  DirectoryVisit(std::shared_ptr<Shared> shared, std::size_t index,
                 std::uint64_t key_digest) noexcept
      : shared_(std::move(shared)), index_(index) {
    ++shared_->visits[index_];
    // Sequentially consistent: either we see a revocation, or its author sees us.
    word().store(key_digest);
  }
  ~DirectoryVisit() override {
    // Release: we have seen our copies end.
    if (--shared_->visits[index_] == 0) word().store(0, std::memory_order_release);
  }

 private:
  [[nodiscard]] std::atomic<std::uint64_t>& word() const noexcept {
    return shared_->connection.own_guest().visiting[index_];
  }

  std::shared_ptr<Shared> shared_;
  std::size_t index_;
};

}  // namespace

CopyResult ShmGpuPath::look(const memory::RegionDescriptor& descriptor) noexcept {
  const memory::DirectoryEntry* const entry = shared_->peer_store.entry_of(descriptor.key);
  if (connection().peer_guest().shut.load() != 0) return CopyResult::shut;
  if (entry == nullptr) return CopyResult::refused;
  return entry->key_digest.load() == descriptor.key_digest ? CopyResult::done : CopyResult::stale;
}

std::unique_ptr<Visit> ShmGpuPath::visit(const memory::RegionDescriptor& descriptor) {
  std::size_t index = connection().own_guest().find_visit(descriptor.key_digest);
  if (index == max_visited_regions)
    index = std::ranges::find(shared_->visits, 0U) - shared_->visits.begin();
  memory::DirectoryEntry* const entry = shared_->peer_store.entry_of(descriptor.key);
  if (index == max_visited_regions || entry == nullptr) return nullptr;
  auto made = std::make_unique<DirectoryVisit>(shared_, index, descriptor.key_digest);
  made->entry = entry;
  return look(descriptor) == CopyResult::done ? std::move(made) : nullptr;
}

}  // namespace polyrail::rail::shm
