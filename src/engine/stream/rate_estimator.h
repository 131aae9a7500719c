// What a link has been given and the peer has yet to confirm, and how fast it has been delivering.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/time.h"
#include "wire/frame.h"

namespace polyrail::engine {

// A chunk on its way; or, with no op, the frames before a probe.
struct InflightChunk {
  std::uint64_t op = 0;
  wire::Chunk chunk{};
  std::size_t length = 0;
  bool covered = false;  // another copy is responsible for these bytes
};

// Rates are in bytes a nanosecond, and times in nanoseconds where they are doubles.
class RateEstimator {
 public:
  // The oldest chunk comes first.
  [[nodiscard]] std::span<InflightChunk> inflight() noexcept { return chunks_; }
  [[nodiscard]] std::span<const InflightChunk> inflight() const noexcept { return chunks_; }
  // This is the shortest round trip that the link has seen.
  [[nodiscard]] Duration round_trip() const noexcept { return round_trip_; }
  void set_round_trip(Duration least) noexcept { round_trip_ = least; }

  [[nodiscard]] std::size_t in_flight() const noexcept { return in_flight_; }
  [[nodiscard]] bool measured() const noexcept { return measured_; }
  [[nodiscard]] Time last_active() const noexcept { return progress_at_; }

  // A wait that is going on counts against the rate at once.
  [[nodiscard]] double rate(Time now) const noexcept {
    return bytes_ / (busy_ + guessed_busy_ + stall(now));
  }
  // Gives how much the link has delivered of late. A shaper passes a burst at any rate, so neither
  // its window nor its chunks may grow faster than this.
  [[nodiscard]] double proven() const noexcept { return bytes_; }
  [[nodiscard]] double stall(Time now) const noexcept {
    return chunks_.empty() ? 0 : nanoseconds(std::max(now - progress_at_, Duration::zero()));
  }
  // Gives how many bytes have yet to leave. At most a round trip's worth of those in flight has
  // left.
  [[nodiscard]] double queued(Time now) const noexcept {
    const auto all = static_cast<double>(in_flight_);
    const double left_since = rate(now) * nanoseconds(now - launched_at_);
    return std::max({std::min(queued_at_launch_ - left_since, all),
                     all - (rate(now) * nanoseconds(round_trip_)), 0.0});
  }
  // Gives the time until so many more bytes would have landed.
  [[nodiscard]] double time_for(std::size_t more, Time now) const noexcept {
    return ((queued(now) + static_cast<double>(more)) / rate(now)) + (nanoseconds(round_trip_) / 2);
  }

  [[nodiscard]] bool has_room(Time now) const noexcept {
    const double window =
        std::min(rate(now) * (horizon_ + (round_trips * nanoseconds(round_trip_))), 2 * proven());
    return static_cast<double>(in_flight_) < std::max(window, least_window) &&
           chunks_.size() < wire::max_unconfirmed;
  }

  // Requires a call of make_room() first. The first ack cannot come for a round trip, and that wait
  // says nothing of the rate.
  void launch(const InflightChunk& entry, Time now) noexcept {
    queued_at_launch_ = queued(now) + static_cast<double>(entry.length);
    launched_at_ = now;
    if (chunks_.empty()) progress_at_ = now + round_trip_;
    chunks_.push_back(entry);
    in_flight_ += entry.length;
  }
  void make_room() {
    if (chunks_.size() == chunks_.capacity()) chunks_.reserve((2 * chunks_.size()) + 8);
  }

  // Returns false if no such chunk is in flight.
  bool land(const wire::Chunk& chunk, Time now) noexcept {
    const auto entry = std::ranges::find(chunks_, chunk, &InflightChunk::chunk);
    if (entry == chunks_.end()) return false;
    // One long pause, as of a peer in a debugger, must not be held against the link for long.
    const double memory = std::max(usual_memory, 4 * nanoseconds(round_trip_));
    const double kept = std::max(0.5, memory / (memory + nanoseconds(now - landed_at_)));
    bytes_ = (kept * bytes_) + static_cast<double>(entry->length);
    busy_ = std::max((kept * busy_) + std::min(stall(now), 4 * memory), least_busy);
    guessed_busy_ /= 2;
    progress_at_ = landed_at_ = now;
    measured_ = true;
    in_flight_ -= entry->length;
    chunks_.erase(entry);
    return true;
  }

  // A link that has run dry with its window full is waiting for chunk acks, which are held up
  // behind the peer's own data or by a busy core. Then the window has to cover that wait as well.
  void adapt(bool drained, Time now) noexcept {
    const bool starved = drained && !has_room(now);
    horizon_ = std::clamp(horizon_ * (starved ? 1.5 : 0.97), usual_horizon, 2 * usual_memory);
  }

  static double nanoseconds(Duration time) noexcept { return static_cast<double>(time.count()); }

 private:
  static constexpr double least_window = 64 << 10;
  // Whatever has to go again, or is more urgent, waits behind a horizon's worth of data. So the
  // horizon is short until the link has run dry.
  static constexpr double usual_horizon = 4e6;
  // A window of one round trip could never show that the link has more to give.
  static constexpr double round_trips = 1.5;
  static constexpr double usual_memory = 40e6;
  static constexpr double least_busy = 1e3;

  // These fade. They start as if a little had gone by at 1 Gbit/s, and that guess fades sooner.
  double bytes_ = least_window;
  double busy_ = 0;
  double guessed_busy_ = 8 * least_window;
  double horizon_ = usual_horizon;
  std::vector<InflightChunk> chunks_;
  Duration round_trip_{};
  std::size_t in_flight_ = 0;
  double queued_at_launch_ = 0;
  Time launched_at_{};
  Time progress_at_{};
  Time landed_at_{};
  bool measured_ = false;
};

}  // namespace polyrail::engine
