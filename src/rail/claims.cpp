// Every access to a word in use is sequentially consistent: each orders a copy against a decision
// of the other side's, and costs nothing beside the copy.
#include "rail/claims.h"

#include <utility>

#include "base/bytes.h"

namespace polyrail::rail {
namespace {

constexpr std::uint64_t one_helped = std::uint64_t{1} << claim_word::helped_shift;

constexpr std::uint64_t count_led(std::uint64_t word) { return word & claim_word::most_pieces; }
constexpr std::uint64_t count_helped(std::uint64_t word) {
  return (word >> claim_word::helped_shift) & claim_word::most_pieces;
}

// Adds `amount` to the word, unless `allows` rejects the value that the word has at that moment.
template <typename Allows>
bool add_to_word(std::atomic<std::uint64_t>& word, std::uint64_t amount, Allows allows) noexcept {
  for (std::uint64_t seen = word.load(); allows(seen);) {
    if (word.compare_exchange_weak(seen, seen + amount)) return true;
  }
  return false;
}

}  // namespace

Claims::Claims(std::shared_ptr<Neighbour> neighbour, wire::Ticket ticket, bool own_slot) noexcept
    : neighbour_(std::move(neighbour)),
      word_(&(own_slot ? neighbour_->own_slots : neighbour_->peer_slots)[ticket.slot].word),
      ticket_(ticket),
      own_slot_(own_slot) {}

Claims& Claims::operator=(Claims&& other) noexcept {
  std::destroy_at(this);
  return *std::construct_at(this, std::move(other));
}

Claims::~Claims() {
  if (!neighbour_) return;
  leave(false);
  if (own_slot_) neighbour_->free_slots_.push_back(ticket_.slot);
}

std::optional<Claims> Claims::make(const std::shared_ptr<Neighbour>& neighbour) {
  std::vector<std::uint32_t>& free = neighbour->free_slots_;
  if (free.empty()) {
    if (neighbour->slots_used_ == neighbour->own_slots.size()) return std::nullopt;
    free.reserve(neighbour->own_slots.size());  // so that giving a slot back never fails
    free.push_back(neighbour->slots_used_++);
  }
  constexpr auto most_tickets = static_cast<std::uint32_t>(UINT64_MAX >> claim_word::number_shift);
  neighbour->tickets_ = (neighbour->tickets_ % most_tickets) + 1;
  const wire::Ticket ticket{.slot = free.back(), .number = neighbour->tickets_};
  const std::uint64_t first = std::uint64_t{ticket.number} << claim_word::number_shift;
  Claims claims(neighbour, ticket, true);
  free.pop_back();
  claims.word_->store(first, std::memory_order_relaxed);  // The ticket's frame publishes the word.
  return claims;
}

std::optional<Claims> Claims::join(const std::shared_ptr<Neighbour>& neighbour,
                                   wire::Ticket ticket) {
  if (ticket.number == 0 || ticket.slot >= neighbour->peer_slots.size()) return std::nullopt;
  prefetch_to_write(reinterpret_cast<const std::byte*>(&neighbour->peer_slots[ticket.slot]));
  return Claims(neighbour, ticket, false);
}

bool Claims::begin(const Pieces& pieces) noexcept {
  pieces_ = pieces.count();
  return pieces_ <= claim_word::most_pieces;
}

bool Claims::is_ours(std::uint64_t word) const noexcept {
  return word >> claim_word::number_shift == ticket_.number;
}

bool Claims::is_withdrawn(std::uint64_t word) const noexcept {
  return !is_ours(word) || (word & claim_word::withdrawn) != 0;
}

bool Claims::has_piece_at_front(std::uint64_t word) const noexcept {
  return claimed_ + count_helped(word) < pieces_;
}

bool Claims::has_piece_at_back(std::uint64_t word) const noexcept {
  return !is_withdrawn(word) &&
         (word & (claim_word::open | claim_word::halted | claim_word::whole)) == 0 &&
         count_led(word) + claimed_ < pieces_;
}

std::optional<std::uint64_t> Claims::claim_front() noexcept {
  const auto allows = [&](std::uint64_t word) {
    return !is_withdrawn(word) && has_piece_at_front(word);
  };
  return add_to_word(*word_, 1, allows) ? std::optional(claimed_++) : std::nullopt;
}

Step Claims::conclude() noexcept {
  std::uint64_t word = word_->load();
  do {
    if (is_withdrawn(word)) return Step::withdrawn;
    if (has_piece_at_front(word) || (word & claim_word::open) != 0) return Step::waiting;
  } while (!word_->compare_exchange_weak(word, word | claim_word::whole));
  whole_ = true;
  return Step::finished;
}

void Claims::halt() noexcept {
  add_to_word(*word_, claim_word::halted, [&](std::uint64_t word) {
    return is_ours(word) && (word & (claim_word::halted | claim_word::whole)) == 0;
  });
}

bool Claims::quiet() const noexcept {
  if (whole_) return true;
  const std::uint64_t word = word_->load();
  return !is_ours(word) || (word & claim_word::open) == 0 || !neighbour_->is_present();
}

std::optional<std::uint64_t> Claims::claim_back() noexcept {
  const auto allows = [&](std::uint64_t word) { return has_piece_at_back(word); };
  if (!add_to_word(*word_, one_helped + claim_word::open, allows)) return std::nullopt;
  return pieces_ - ++claimed_;
}

void Claims::finish_back(bool copied) noexcept {
  word_->fetch_sub(copied ? claim_word::open : claim_word::open + one_helped);
}

// The leader looks at the word after it has read, so the piece that it has open need not be
// awaited.
bool Claims::withdraw() noexcept {
  add_to_word(*word_, claim_word::withdrawn, [&](std::uint64_t word) {
    return !is_withdrawn(word) && (word & claim_word::whole) == 0;
  });
  return is_withdrawn();
}

bool Claims::enter() noexcept {
  const auto allows = [&](std::uint64_t word) {
    return is_ours(word) && (word & (claim_word::open | claim_word::halted)) == 0;
  };
  return entered_ = entered_ || add_to_word(*word_, claim_word::open, allows);
}

void Claims::leave(bool whole) noexcept {
  if (!std::exchange(entered_, false)) return;
  add_to_word(*word_, (whole ? claim_word::whole : 0) - claim_word::open,
              [&](std::uint64_t word) { return is_ours(word); });
}

bool Claims::take_back() noexcept {
  halt();
  return (word_->load() & (claim_word::open | claim_word::whole)) == 0;
}

}  // namespace polyrail::rail
