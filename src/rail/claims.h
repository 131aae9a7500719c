// How two processes share out the pieces of one direct copy, in one word that both map.
//
// The leader takes pieces from the front, and can finish alone. It is the receiver of a message, or
// the initiator of a one-sided transfer. The helper takes pieces from the back, one at a time. Each
// side finds its pieces by its own count, so a scribbled word moves no copy out of bounds.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "rail/neighbour.h"
#include "wire/frame.h"

namespace polyrail::rail {

// What a turn at a direct copy has come to.
enum class Step : std::uint8_t {
  copied,     // One piece has moved, and there may be more.
  waiting,    // The other side has to go on, and wakes a sleeper when it has.
  finished,   // The payload is whole, or a helper has no more to give.
  refused,    // The kernel will not copy, so the payload has to travel as chunks.
  withdrawn,  // The helper has taken its memory back.
};

// The fields of a slot's word.
namespace claim_word {
inline constexpr std::uint64_t most_pieces = (1U << 19U) - 1;
inline constexpr unsigned helped_shift = 19;  // The leader's count lies below the helper's.
inline constexpr std::uint64_t open = std::uint64_t{1} << 38U;       // The helper is copying.
inline constexpr std::uint64_t halted = std::uint64_t{1} << 39U;     // The leader sets this.
inline constexpr std::uint64_t whole = std::uint64_t{1} << 40U;      // The leader sets this.
inline constexpr std::uint64_t withdrawn = std::uint64_t{1} << 41U;  // The helper sets this.
// The rest is the ticket's number, so that a late peer leaves the slot's next user alone.
inline constexpr unsigned number_shift = 42;
}  // namespace claim_word

// A payload, cut into pieces of one size and a last that may be shorter.
struct Pieces {
  // Large enough to hide a system call, small enough that neither side waits long for the other.
  static constexpr std::uint64_t usual_bytes = std::uint64_t{512} << 10U;

  std::uint64_t length = 0;
  std::uint64_t piece_bytes = 1;

  // With `halve`, even a short payload has a piece for each core. `length` is not 0.
  static Pieces of(std::uint64_t length, bool halve) noexcept {
    const std::uint64_t wanted = halve ? round_up((length + 1) / 2, 4096) : length;
    return {.length = length,
            .piece_bytes =
                std::max(std::min(wanted, usual_bytes), (length / claim_word::most_pieces) + 1)};
  }

  [[nodiscard]] std::uint64_t count() const noexcept { return ((length - 1) / piece_bytes) + 1; }
  [[nodiscard]] std::uint64_t offset(std::uint64_t index) const noexcept {
    return index * piece_bytes;
  }
  [[nodiscard]] std::uint64_t size(std::uint64_t index) const noexcept {
    return std::min(piece_bytes, length - offset(index));
  }
};

// One side's part in one copy. Either side may be the one whose slot is used. It keeps its claims
// until the other side has no piece open and can take none.
class Claims {
 public:
  // Takes a slot of our own. Gives nothing if all are in use.
  static std::optional<Claims> make(const std::shared_ptr<Neighbour>& neighbour);
  // Uses the peer's slot. Gives nothing if the ticket is empty or impossible.
  static std::optional<Claims> join(const std::shared_ptr<Neighbour>& neighbour,
                                    wire::Ticket ticket);
  Claims(Claims&& other) noexcept = default;
  Claims& operator=(Claims&& other) noexcept;
  ~Claims();

  [[nodiscard]] wire::Ticket ticket() const noexcept { return ticket_; }
  // Comes before the first claim. False if the word cannot count so many pieces.
  bool begin(const Pieces& pieces) noexcept;

  // The leader's side.

  // Gives the index of the next piece, if one is free now. A piece that the helper fails to copy
  // becomes free again.
  std::optional<std::uint64_t> claim_front() noexcept;
  // Follows each piece, and gives finished, waiting or withdrawn. The bytes that the leader has
  // read count only with `finished`, after which the helper can no longer withdraw.
  Step conclude() noexcept;
  [[nodiscard]] bool is_withdrawn() const noexcept { return is_withdrawn(word_->load()); }
  // Lets the helper claim no more.
  void halt() noexcept;
  // After halt(): whether the helper can no longer touch our memory.
  [[nodiscard]] bool quiet() const noexcept;

  // The helper's side.

  [[nodiscard]] bool can_help() const noexcept { return has_piece_at_back(word_->load()); }
  // Gives the index of the last free piece, and then finish_back() has to follow.
  std::optional<std::uint64_t> claim_back() noexcept;
  // After a piece that was not copied, the helper must claim no more.
  void finish_back(bool copied) noexcept;
  // Makes the copy fail for the leader. False if the payload was whole already.
  bool withdraw() noexcept;

  // A write that goes through the ring has no pieces. Its target surrounds the landing of each
  // chunk with enter() and leave(), and drops the chunk if the first gives false.
  bool enter() noexcept;
  void leave(bool whole) noexcept;
  // Its initiator lets no more land. True if the write is quiet, and the target will never finish
  // it.
  bool take_back() noexcept;
  [[nodiscard]] bool is_whole() const noexcept { return (word_->load() & claim_word::whole) != 0; }

 private:
  Claims(std::shared_ptr<Neighbour> neighbour, wire::Ticket ticket, bool own_slot) noexcept;

  [[nodiscard]] bool is_ours(std::uint64_t word) const noexcept;
  [[nodiscard]] bool is_withdrawn(std::uint64_t word) const noexcept;
  [[nodiscard]] bool has_piece_at_front(std::uint64_t word) const noexcept;
  [[nodiscard]] bool has_piece_at_back(std::uint64_t word) const noexcept;

  std::shared_ptr<Neighbour> neighbour_;  // null once it has been moved from
  std::atomic<std::uint64_t>* word_;
  wire::Ticket ticket_;
  std::uint64_t pieces_ = 0;
  std::uint64_t claimed_ = 0;  // by this side
  bool own_slot_;
  bool entered_ = false;
  bool whole_ = false;
};

}  // namespace polyrail::rail
