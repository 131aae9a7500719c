#include "rail/shm/shm_gpu_path.h"

#include <unistd.h>

#include <algorithm>

namespace polyrail::rail::shm {
namespace {

// Shows the region's seal in one of our words, which other visits to it share.
class DirectoryVisit final : public Visit {
 public:
  DirectoryVisit(std::shared_ptr<Shared> shared, std::size_t index, std::uint64_t key_digest,
                 memory::DirectoryEntry& entry) noexcept
      : shared_(std::move(shared)), index_(index), entry_(entry) {
    ++shared_->visits[index_];
    word().store(
        key_digest);  // sequentially consistent: we see a revocation, or its author sees us
  }
  ~DirectoryVisit() override {
    // Release: we have seen our copies end.
    if (--shared_->visits[index_] == 0) word().store(0, std::memory_order_release);
  }

  void count(wire::Verb verb) noexcept override { entry_.count(verb); }

 private:
  [[nodiscard]] std::atomic<std::uint64_t>& word() const noexcept {
    return shared_->connection.own_guest().visiting[index_];
  }

  std::shared_ptr<Shared> shared_;
  std::size_t index_;
  memory::DirectoryEntry& entry_;
};

}  // namespace

bool ShmGpuPath::same_process() const noexcept { return connection().pid() == ::getpid(); }

bool ShmGpuPath::is_open() const noexcept {
  return connection().peer_guest().shut.load() == 0 && connection().peer_present();
}

memory::DirectoryEntry* ShmGpuPath::entry_of(
    const memory::RegionDescriptor& descriptor) const noexcept {
  memory::DirectoryEntry* const directory = host_path_.shared()->peer_store.directory();
  return directory != nullptr && descriptor.key.slot < memory::max_regions
             ? &directory[descriptor.key.slot]
             : nullptr;
}

CopyResult ShmGpuPath::look(const memory::RegionDescriptor& descriptor) noexcept {
  const memory::DirectoryEntry* const entry = entry_of(descriptor);
  if (connection().peer_guest().shut.load() != 0) return CopyResult::shut;
  if (entry == nullptr) return CopyResult::refused;
  return entry->key_digest.load() == descriptor.key_digest ? CopyResult::done : CopyResult::stale;
}

std::unique_ptr<Visit> ShmGpuPath::visit(const memory::RegionDescriptor& descriptor) {
  const std::shared_ptr<Shared>& shared = host_path_.shared();
  std::size_t index = connection().own_guest().find_visit(descriptor.key_digest);
  if (index == max_visited_regions)
    index = std::ranges::find(shared->visits, 0U) - shared->visits.begin();
  memory::DirectoryEntry* const entry = entry_of(descriptor);
  if (index == max_visited_regions || entry == nullptr) return nullptr;
  auto made = std::make_unique<DirectoryVisit>(shared, index, descriptor.key_digest, *entry);
  return look(descriptor) == CopyResult::done ? std::move(made) : nullptr;
}

}  // namespace polyrail::rail::shm
