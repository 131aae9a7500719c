#include "rail/shm/region_window.h"

#include "rail/shm/far_memory.h"
#include "rail/shm/knem_key.h"

namespace polyrail::rail::shm {
namespace {

// If so, the peer knows it from our abilities, and puts cookies in the keys that it tells us.
bool needs_cookies(const Shared& shared, const memory::Shape& shape) noexcept {
  return shared.can_use_knem() && shared.peer_has(ability::has_knem) &&
         (shared.setting == ShmCopy::knem || !shared.attach.can_read()) && takes_cookies(shape.key);
}

class RegionWindow final : public Window {
 public:
  RegionWindow(std::shared_ptr<Shared> shared, const memory::Shape& shape,
               memory::BoardEntry& entry)
      : shared_(std::move(shared)),
        far_(*shared_, shape.key.places),
        entry_(entry),
        seal_(seal_without_cookies(shape)),
        needs_cookies_(needs_cookies(*shared_, shape)),
        cookies_phase_(phase_of_cookies(shape.key)),
        touching_(shared_->connection.own_guest().touching),
        shut_(shared_->connection.peer_guest().shut) {}

  [[nodiscard]] const Reach& reach() const noexcept override { return far_.reach(); }
  // A key whose cookies are missing, or date from before a fork, has to be looked up again.
  [[nodiscard]] bool current() const noexcept override {
    return look() == Touch::done &&
           (!needs_cookies_ ||
            cookies_phase_ == shared_->connection.peer_guest().fork_phase.load());
  }

  // A reader holds no revocation up, and looks again afterwards instead. But a cookie is given out
  // again at once, and must not lead it into another region.
  Touch copy(Course course, std::span<const Stretch> stretches) noexcept override {
    const auto work = [&] { return far_.copy(course, stretches); };
    if (course.direction == Direction::out || reach().method == Method::knem) return claimed(work);
    if (const Touch before = look(); before != Touch::done) return before;
    const Touch touch = work();
    std::atomic_thread_fence(std::memory_order_acquire);  // the copy's reads come first
    const Touch after = look();
    return after != Touch::done ? after : touch;
  }

  Touch apply(memory::Arithmetic arithmetic, const Stretch& values,
              memory::Operands& operands) noexcept override {
    return claimed([&] {
      memory::apply(arithmetic, {far_.buffer(values.place).mapped(values.remote), values.length},
                    operands);
      return Touch::done;
    });
  }

  // Under a claim, since the entry goes to another region once this one is quiet.
  Touch count(wire::Verb verb) noexcept override {
    return claimed([&] {
      entry_.count(verb);
      return Touch::done;
    });
  }

 private:
  // Sequentially consistent, like the claim before it: we see a revocation, or its author sees us.
  [[nodiscard]] Touch look() const noexcept {
    if (shut_.load() != 0) return Touch::shut;
    return entry_.seal.load() == seal_ ? Touch::done : Touch::stale;
  }

  template <typename Work>
  Touch claimed(Work work) noexcept {
    touching_.store(seal_);
    Touch touch = look();
    if (touch == Touch::done) touch = work();
    touching_.store(0, std::memory_order_release);  // our bytes come first
    return touch;
  }

  std::shared_ptr<Shared> shared_;
  FarMemory far_;
  memory::BoardEntry& entry_;
  std::uint64_t seal_;
  bool needs_cookies_;
  std::optional<std::uint64_t> cookies_phase_;
  std::atomic<std::uint64_t>& touching_;
  const std::atomic<std::uint32_t>& shut_;
};

}  // namespace

std::unique_ptr<Window> make_window(const std::shared_ptr<Shared>& shared,
                                    const memory::Shape& shape) {
  memory::BoardEntry* const board = shared->peer_store.board();
  if (board == nullptr || shape.on_gpu || shape.key.slot >= memory::max_regions) return nullptr;
  return std::make_unique<RegionWindow>(shared, shape, board[shape.key.slot]);
}

}  // namespace polyrail::rail::shm
