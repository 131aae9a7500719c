#include "rail/shm/shm_gpu_path.h"

#include <unistd.h>

#include <algorithm>

namespace polyrail::rail::shm {
namespace {

// Shows the region's seal in one of our words, which other visits to it share.
class BoardVisit final : public Visit {
 public:
  BoardVisit(std::shared_ptr<Shared> shared, std::size_t index, std::uint64_t seal,
             memory::BoardEntry& entry) noexcept
      : shared_(std::move(shared)), index_(index), entry_(entry) {
    ++shared_->visits[index_];
    word().store(seal);  // sequentially consistent: we see a revocation, or its author sees us
  }
  ~BoardVisit() override {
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
  memory::BoardEntry& entry_;
};

}  // namespace

bool ShmGpuPath::same_process() const noexcept { return connection().pid() == ::getpid(); }

bool ShmGpuPath::is_open() const noexcept {
  return connection().peer_guest().shut.load() == 0 && connection().peer_present();
}

memory::BoardEntry* ShmGpuPath::entry_of(const memory::Shape& shape) const noexcept {
  memory::BoardEntry* const board = host_path_.shared()->peer_store.board();
  return board != nullptr && shape.key.slot < memory::max_regions ? &board[shape.key.slot]
                                                                  : nullptr;
}

Touch ShmGpuPath::look(const memory::Shape& shape) noexcept {
  const memory::BoardEntry* const entry = entry_of(shape);
  if (connection().peer_guest().shut.load() != 0) return Touch::shut;
  if (entry == nullptr) return Touch::refused;
  return entry->seal.load() == shape.seal ? Touch::done : Touch::stale;
}

std::unique_ptr<Visit> ShmGpuPath::visit(const memory::Shape& shape) {
  const std::shared_ptr<Shared>& shared = host_path_.shared();
  std::size_t index = connection().own_guest().find_visit(shape.seal);
  if (index == max_visited_regions)
    index = std::ranges::find(shared->visits, 0U) - shared->visits.begin();
  memory::BoardEntry* const entry = entry_of(shape);
  if (index == max_visited_regions || entry == nullptr) return nullptr;
  auto made = std::make_unique<BoardVisit>(shared, index, shape.seal, *entry);
  return look(shape) == Touch::done ? std::move(made) : nullptr;
}

}  // namespace polyrail::rail::shm
