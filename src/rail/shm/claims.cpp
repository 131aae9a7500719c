#include "rail/shm/claims.h"

#include "rail/shm/far_memory.h"

namespace polyrail::rail::shm {
namespace {

// Every access to the word is sequentially consistent: each orders a copy against a decision of the
// other side's, and costs nothing beside the copy.
struct Claims {
  static constexpr std::uint64_t one_led = 1;                           // bits 0-18
  static constexpr std::uint64_t one_helped = std::uint64_t{1} << 19U;  // bits 19-37
  static constexpr std::uint64_t open = std::uint64_t{1} << 38U;        // the helper is copying
  static constexpr std::uint64_t stopped = std::uint64_t{1} << 39U;
  // The rest is the ticket's number, so that a late helper leaves the slot's next user alone.
  static constexpr unsigned number_shift = 40;

  std::uint64_t word = 0;

  [[nodiscard]] std::uint64_t led() const { return word & CopyOwner::most_pieces; }
  [[nodiscard]] std::uint64_t helped() const { return (word >> 19U) & CopyOwner::most_pieces; }
  [[nodiscard]] bool has(std::uint64_t bits) const { return (word & bits) != 0; }
  [[nodiscard]] std::uint32_t number() const {
    return static_cast<std::uint32_t>(word >> number_shift);
  }
};

// Each side goes by its own count, so a scribbled word moves no copy out of bounds.
class SlotOwner final : public CopyOwner {
 public:
  SlotOwner(std::shared_ptr<Shared> shared, std::uint16_t slot, std::uint64_t pieces) noexcept
      : shared_(std::move(shared)),
        slot_(slot),
        word_(shared_->connection.own_slot(slot).claims),
        pieces_(pieces),
        first_{(Claims{word_.load()}.number() + std::uint64_t{1}) << Claims::number_shift} {
    word_.store(first_.word);
  }
  ~SlotOwner() override { shared_->owner_slots.give_back(slot_); }

  [[nodiscard]] wire::Ticket ticket() const noexcept override {
    return {.slot = slot_, .number = first_.number()};
  }

  bool claim() noexcept override {
    Claims claims{word_.load()};
    do {
      if (claimed_ + claims.helped() >= pieces_) return false;
    } while (!word_.compare_exchange_weak(claims.word, claims.word + Claims::one_led));
    ++claimed_;
    return true;
  }

  [[nodiscard]] bool whole() const noexcept override {
    const Claims claims{word_.load()};
    return claimed_ + claims.helped() >= pieces_ && !claims.has(Claims::open);
  }

  void halt() noexcept override { word_.fetch_or(Claims::stopped); }

  [[nodiscard]] bool quiet() const noexcept override {
    return !Claims{word_.load()}.has(Claims::open) || !shared_->connection.peer_present();
  }

 private:
  std::shared_ptr<Shared> shared_;
  std::uint16_t slot_;
  std::atomic<std::uint64_t>& word_;
  std::uint64_t pieces_;
  Claims first_;
  std::uint64_t claimed_ = 0;
};

bool has_piece_for_helper(Claims claims, std::uint32_t number, std::uint64_t unhelped) {
  return claims.number() == number && !claims.has(Claims::open | Claims::stopped) &&
         claims.led() < unhelped;
}

class SlotHelper final : public CopyHelper {
 public:
  SlotHelper(std::shared_ptr<Shared> shared, wire::Ticket ticket, std::uint64_t pieces,
             std::span<const wire::Place> places)
      : shared_(std::move(shared)),
        far_(*shared_, places),
        word_(shared_->connection.peer_slot(ticket.slot).claims),
        number_(ticket.number),
        unhelped_(pieces) {}

  [[nodiscard]] bool able() const noexcept { return far_.reach().method != Method::none; }

  bool claim() noexcept override {
    Claims claims{word_.load()};
    do {
      if (!has_piece_for_helper(claims, number_, unhelped_)) return false;
    } while (
        !word_.compare_exchange_weak(claims.word, claims.word + Claims::one_helped + Claims::open));
    --unhelped_;
    return true;
  }

  bool copy(CopyMode mode, std::span<const Stretch> stretches) noexcept override {
    return far_.copy(mode, stretches) == CopyResult::done;
  }

  void finish(bool copied) noexcept override {
    word_.fetch_sub(copied ? Claims::open : Claims::open + Claims::one_helped);
    shared_->connection.wake_peer(wake::on_news);
  }

 private:
  std::shared_ptr<Shared> shared_;
  FarMemory far_;
  std::atomic<std::uint64_t>& word_;
  std::uint32_t number_;
  std::uint64_t unhelped_;
};

}  // namespace

std::unique_ptr<CopyOwner> make_copy_owner(const std::shared_ptr<Shared>& shared,
                                           std::uint64_t pieces) {
  if (!shared->owner_slots.has_one()) return nullptr;
  auto lead = std::make_unique<SlotOwner>(shared, shared->owner_slots.next(), pieces);
  shared->owner_slots.take();
  return lead;
}

std::unique_ptr<CopyHelper> make_copy_helper(const std::shared_ptr<Shared>& shared,
                                             wire::Ticket ticket, std::uint64_t pieces,
                                             std::span<const wire::Place> places) {
  if (ticket.slot >= slots_per_side || pieces > CopyOwner::most_pieces ||
      !has_piece_for_helper({shared->connection.peer_slot(ticket.slot).claims.load()},
                            ticket.number, pieces)) {
    return nullptr;
  }
  auto hand = std::make_unique<SlotHelper>(shared, ticket, pieces, places);
  if (!hand->able()) return nullptr;
  return hand;
}

}  // namespace polyrail::rail::shm
