#include "rail/shm/region_window.h"

#include "rail/shm/far_memory.h"
#include "rail/shm/knem_key.h"

namespace polyrail::rail::shm {
namespace {

// If so, the peer knows it from our abilities, and puts cookies in the keys that it tells us.
bool needs_cookies(const Shared& shared, const memory::RegionDescriptor& descriptor) noexcept {
  return shared.can_use_knem() && shared.peer_has(ability::has_knem) &&
         (shared.setting == ShmCopy::knem || !shared.attach.can_read()) &&
         takes_cookies(descriptor.key);
}

class RegionWindow final : public Window {
 public:
  RegionWindow(std::shared_ptr<Shared> shared, const memory::RegionDescriptor& descriptor,
               memory::DirectoryEntry& entry)
      : shared_(std::move(shared)),
        far_(*shared_, descriptor.key.places),
        entry_(entry),
        key_digest_(digest_without_cookies(descriptor)),
        needs_cookies_(needs_cookies(*shared_, descriptor)),
        cookies_phase_(phase_of_cookies(descriptor.key)),
        touching_(shared_->connection.own_guest().touching),
        shut_(shared_->connection.peer_guest().shut) {}

  [[nodiscard]] const Reach& reach() const noexcept override { return far_.reach(); }
  // A key whose cookies are missing, or date from before a fork, has to be looked up again.
  [[nodiscard]] bool current() const noexcept override {
    return look() == CopyResult::done &&
           (!needs_cookies_ ||
            cookies_phase_ == shared_->connection.peer_guest().fork_phase.load());
  }

  // A reader holds no revocation up, and looks again afterwards instead. But a cookie is given out
  // again at once, and must not lead it into another region.
  CopyResult copy(CopyMode mode, std::span<const Stretch> stretches) noexcept override {
    const auto work = [&] { return far_.copy(mode, stretches); };
    if (mode.direction == Direction::out || reach().method == Method::knem) return claimed(work);
    if (const CopyResult before = look(); before != CopyResult::done) return before;
    const CopyResult touch = work();
    std::atomic_thread_fence(std::memory_order_acquire);  // the copy's reads come first
    const CopyResult after = look();
    return after != CopyResult::done ? after : touch;
  }

  CopyResult apply(memory::Arithmetic arithmetic, const Stretch& values,
                   memory::Operands& operands) noexcept override {
    return claimed([&] {
      memory::apply(arithmetic, {far_.buffer(values.place).mapped(values.remote), values.length},
                    operands);
      return CopyResult::done;
    });
  }

  // Under a claim, since the entry goes to another region once this one is quiet.
  CopyResult count(wire::Verb verb) noexcept override {
    return claimed([&] {
      entry_.count(verb);
      return CopyResult::done;
    });
  }

 private:
  // Sequentially consistent, like the claim before it: we see a revocation, or its author sees us.
  [[nodiscard]] CopyResult look() const noexcept {
    if (shut_.load() != 0) return CopyResult::shut;
    return entry_.key_digest.load() == key_digest_ ? CopyResult::done : CopyResult::stale;
  }

  template <typename Work>
  CopyResult claimed(Work work) noexcept {
    touching_.store(key_digest_);
    CopyResult touch = look();
    if (touch == CopyResult::done) touch = work();
    touching_.store(0, std::memory_order_release);  // our bytes come first
    return touch;
  }

  std::shared_ptr<Shared> shared_;
  FarMemory far_;
  memory::DirectoryEntry& entry_;
  std::uint64_t key_digest_;
  bool needs_cookies_;
  std::optional<std::uint64_t> cookies_phase_;
  std::atomic<std::uint64_t>& touching_;
  const std::atomic<std::uint32_t>& shut_;
};

}  // namespace

std::unique_ptr<Window> make_window(const std::shared_ptr<Shared>& shared,
                                    const memory::RegionDescriptor& descriptor) {
  memory::DirectoryEntry* const directory = shared->peer_store.directory();
  if (directory == nullptr || descriptor.on_gpu || descriptor.key.slot >= memory::max_regions)
    return nullptr;
  return std::make_unique<RegionWindow>(shared, descriptor, directory[descriptor.key.slot]);
}

}  // namespace polyrail::rail::shm
