#include "rail/shm/direct_copy.h"

#include <algorithm>
#include <optional>

#include "base/bytes.h"

namespace polyrail::rail::shm {
namespace {

// A slot's word. Every access is sequentially consistent: each orders a copy against a decision of
// the other side's, and costs nothing beside the system call.
constexpr std::uint64_t max_pieces = (1U << 28U) - 1;
constexpr std::uint64_t one_from_front = 1;                       // bits 0-27: the receiver's count
constexpr std::uint64_t one_from_back = std::uint64_t{1} << 28U;  // bits 28-55: the sender's
constexpr std::uint64_t writing = std::uint64_t{1} << 56U;        // the sender's last claim is open
constexpr std::uint64_t withdrawn = std::uint64_t{1} << 57U;      // by the sender
constexpr std::uint64_t halted = std::uint64_t{1} << 58U;         // by the receiver
constexpr std::uint64_t whole = std::uint64_t{1} << 59U;          // set by the receiver

constexpr std::uint64_t from_front(std::uint64_t state) { return state & max_pieces; }
constexpr std::uint64_t from_back(std::uint64_t state) { return (state >> 28U) & max_pieces; }

// Large enough to hide a system call, small enough that neither side waits long for the other.
constexpr std::size_t largest_piece = std::size_t{512} << 10U;
// Below this, the sender's help arrives later than the receiver would have finished alone.
constexpr std::size_t smallest_halved = std::size_t{64} << 10U;

// A lone transfer is halved, so that both cores work on it. Among several, each core takes its own.
std::size_t piece_bytes_for(std::size_t length, bool alone) {
  const bool halve = alone && length >= smallest_halved;
  return std::min(round_up(halve ? (length + 1) / 2 : length, 4096), largest_piece);
}

// Each side works out its pieces from its own count, so a scribbled slot moves no copy out of
// bounds.
struct Pieces {
  std::size_t length = 0;
  std::size_t piece_bytes = 1;

  [[nodiscard]] std::uint64_t count() const { return (length + piece_bytes - 1) / piece_bytes; }
  [[nodiscard]] std::size_t offset(std::uint64_t index) const { return index * piece_bytes; }
  [[nodiscard]] std::size_t size(std::uint64_t index) const {
    return std::min(piece_bytes, length - offset(index));
  }
};

// After an exit or an exec, a pid or a cookie means other memory. A mapping stays what it was.
bool still_means_peer(const Shared& shared, const FarBuffer& buffer) {
  return buffer.reach().method == Method::mapped || shared.connection.peer_present();
}

class Sender final : public DirectSend {
 public:
  Sender(std::shared_ptr<Shared> shared, ConstBytes source)
      : shared_(std::move(shared)),
        source_(source),
        slot_(shared_->send_slots.next()),
        state_(shared_->connection.own_slot(slot_).state) {
    shared_->send_slots.take();
    state_.store(0, std::memory_order_relaxed);  // the RTS publishes it
  }

  ~Sender() override { shared_->send_slots.give_back(slot_); }

  [[nodiscard]] std::uint16_t slot() const { return slot_; }

  bool join(const wire::Destination& destination, const wire::RailKey& key) override {
    if (pieces_.length != 0 || destination.length == 0 || destination.length > source_.size() ||
        destination.piece_bytes == 0 || destination.piece_bytes > wire::max_chunk_bytes) {
      return false;
    }
    pieces_ = {.length = destination.length, .piece_bytes = destination.piece_bytes};
    address_ = destination.address;
    destination_.emplace(*shared_, address_, destination.length, std::span(&key, 1));
    return pieces_.count() <= max_pieces;
  }

  Step advance() override {
    if (!destination_ || destination_->reach().method == Method::none || !claim())
      return Step::finished;
    const std::uint64_t index = pieces_.count() - 1 - claimed_;
    const std::size_t offset = pieces_.offset(index);
    const Stretch piece{.local = memory::pointer_to(memory::address_of(&source_[offset])),
                        .remote = address_ + offset,
                        .length = pieces_.size(index)};
    const bool written = still_means_peer(*shared_, *destination_) &&
                         destination_->copy({Direction::out}, {&piece, 1});
    state_.fetch_sub(written ? writing : writing + one_from_back);  // a failed piece goes back
    shared_->connection.wake_peer(wake::on_news);
    ++claimed_;
    return written ? Step::copied : Step::finished;
  }

  // The receiver looks at the slot after it has read, so its open claim need not be waited for.
  bool stop() noexcept override {
    std::uint64_t state = state_.load();
    while ((state & whole) == 0 && !state_.compare_exchange_weak(state, state | withdrawn)) {
    }
    return (state & whole) == 0;
  }

 private:
  bool claim() {
    std::uint64_t state = state_.load();
    do {
      if (state >= writing || from_front(state) + claimed_ >= pieces_.count()) return false;
    } while (!state_.compare_exchange_weak(state, state + one_from_back + writing));
    return true;
  }

  std::shared_ptr<Shared> shared_;
  ConstBytes source_;
  std::uint16_t slot_;
  std::atomic<std::uint64_t>& state_;
  Pieces pieces_;
  std::uint64_t address_ = 0;
  std::optional<FarBuffer> destination_;
  std::uint64_t claimed_ = 0;
};

class Receiver final : public DirectReceive {
 public:
  Receiver(std::shared_ptr<Shared> shared, const wire::Offer& offer, FarBuffer source,
           Bytes destination)
      : shared_(std::move(shared)),
        source_(std::move(source)),
        destination_(destination),
        address_(offer.address),
        state_(shared_->connection.peer_slot(offer.slot).state),
        pieces_{.length = destination.size(),
                .piece_bytes = piece_bytes_for(destination.size(), shared_->receives == 0)} {
    ++shared_->receives;
  }

  ~Receiver() override { --shared_->receives; }

  [[nodiscard]] wire::Destination destination() const override {
    return {.address = reinterpret_cast<std::uintptr_t>(destination_.data()),
            .length = pieces_.length,
            .piece_bytes = pieces_.piece_bytes};
  }

  Step advance() override {
    if (!claim()) return conclude();
    const std::size_t offset = pieces_.offset(claimed_);
    const Stretch piece{.local = &destination_[offset],
                        .remote = address_ + offset,
                        .length = pieces_.size(claimed_)};
    if (!source_.copy({Direction::in}, {&piece, 1})) {
      return (state_.load() & withdrawn) != 0 ? Step::withdrawn : Step::refused;
    }
    ++claimed_;
    const Step step = conclude();
    return step == Step::waiting ? Step::copied : step;
  }

  bool stop() noexcept override {
    if (!whole_) state_.fetch_or(halted);
    return !whole_;
  }

  bool quiet() noexcept override {
    return whole_ || (state_.load() & writing) == 0 || !shared_->connection.peer_present();
  }

 private:
  [[nodiscard]] bool all_claimed(std::uint64_t state) const {
    return claimed_ + from_back(state) >= pieces_.count();
  }

  bool claim() {
    std::uint64_t state = state_.load();
    do {
      if ((state & withdrawn) != 0 || all_claimed(state)) return false;
    } while (!state_.compare_exchange_weak(state, state + one_from_front));
    return true;
  }

  // What we read counts only if the sender was still there afterwards, and had not withdrawn.
  Step conclude() {
    std::uint64_t state = state_.load();
    if (all_claimed(state) && claimed_ != verified_) {
      if (!still_means_peer(*shared_, source_)) return Step::refused;
      verified_ = claimed_;
    }
    do {
      if ((state & withdrawn) != 0) return Step::withdrawn;
      if (!all_claimed(state) || claimed_ != verified_ || (state & writing) != 0) {
        return Step::waiting;
      }
    } while (!state_.compare_exchange_weak(state, state | whole));
    whole_ = true;
    return Step::finished;
  }

  std::shared_ptr<Shared> shared_;
  FarBuffer source_;
  Bytes destination_;
  std::uint64_t address_;
  std::atomic<std::uint64_t>& state_;
  Pieces pieces_;
  std::uint64_t claimed_ = 0;
  std::uint64_t verified_ = 0;
  bool whole_ = false;
};

}  // namespace

std::unique_ptr<DirectSend> make_direct_send(const std::shared_ptr<Shared>& shared,
                                             ConstBytes source, wire::Offer& offer) {
  if (!shared->send_slots.has_one()) return nullptr;
  auto sender = std::make_unique<Sender>(shared, source);
  offer = {.address = reinterpret_cast<std::uintptr_t>(source.data()), .slot = sender->slot()};
  return sender;
}

std::unique_ptr<DirectReceive> make_direct_receive(const std::shared_ptr<Shared>& shared,
                                                   const wire::Offer& offer, FarBuffer source,
                                                   Bytes destination) {
  if (offer.slot >= slots_per_side) return nullptr;
  return std::make_unique<Receiver>(shared, offer, std::move(source), destination);
}

}  // namespace polyrail::rail::shm
