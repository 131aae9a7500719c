#include "engine/striping.h"

#include <algorithm>
#include <limits>

#include "engine/bulk.h"
#include "engine/lending.h"
#include "engine/primary.h"
#include "engine/receipts.h"

namespace polyrail::engine {
namespace {

constexpr std::size_t least_chunk = std::size_t{16} << 10U;
constexpr double chunk_time = 1e6;
// Crossing to another NUMA node costs the host more than it costs this one chunk.
constexpr double far_node_penalty = 250e3;
// A copy has to promise to be twice as quick, and this much more.
constexpr double copy_margin = 3e6;
constexpr Duration between_looks_for_late_chunks = std::chrono::microseconds(500);
// A link that is left out gets a copy this often, or it could never show that it has improved.
constexpr Duration between_probes = std::chrono::milliseconds(100);
constexpr std::size_t striped_per_turn = std::size_t{2} << 20U;
constexpr int chunks_per_turn = 256;
constexpr double never_done = std::numeric_limits<double>::infinity();

// One turn of a channel.
class Striper {
 public:
  Striper(Engine& engine, Channel& channel) : engine_(engine), channel_(channel), now_(engine.now) {
    channel.ports.for_each([&](Port& port) {
      port.refused_chunk = false;
      if (!is_usable(port)) return;
      ++links_;
      total_rate_ += port.gauge.rate(now_);
      total_in_flight_ += port.gauge.in_flight();
    });
    count_backlog();
  }

  [[nodiscard]] bool sent_any() const noexcept { return chunks_ != 0; }

  void send_backlog() {
    while (sent_ < striped_per_turn && chunks_ < chunks_per_turn &&
           (send_redone() || send_fresh())) {
    }
  }

  void copy_late_chunks() {
    if (links_ < 2 || now_ < channel_.late_look_at) return;
    channel_.late_look_at = now_ + between_looks_for_late_chunks;
    channel_.ports.for_each([&](Port& port) { copy_late_chunks_of(port); });
  }

 private:
  // While all links are silent, the primary stands for them. One that is lossless needs no others.
  [[nodiscard]] bool is_usable(const Port& port) const noexcept {
    return port.link == channel_.primary || (is_healthy(port) && !channel_.lossless);
  }
  // Staging GPU memory for one link would only hold up those that can reach it.
  [[nodiscard]] bool suits(const Port& port, const Op& op) const {
    const auto reaches = [&](const Port& any) { return is_usable(any) && lends(engine_, any, op); };
    return !op.gpu || reaches(port) || !any_port(channel_, reaches);
  }
  [[nodiscard]] bool is_open(const Port& port) const noexcept {
    return is_usable(port) && !port.refused_chunk && port.gauge.has_room(now_);
  }

  // Only so far ahead as can make a difference.
  void count_backlog() noexcept {
    backlog_ = channel_.redo.size() * least_chunk;
    int counted = 0;
    for (const Transfer* transfer = channel_.pulled.first(); transfer != nullptr && counted < 64;
         transfer = channel_.pulled.next(*transfer), ++counted) {
      backlog_ += std::min<std::uint64_t>(transfer->end - transfer->cursor, UINT32_MAX);
    }
  }

  [[nodiscard]] std::size_t chunk_for(const Port& port, std::uint64_t left) const noexcept {
    const auto by_rate = static_cast<std::size_t>(port.gauge.rate(now_) * chunk_time);
    const std::size_t wanted = std::max(std::min(by_rate, backlog_ / links_), least_chunk);
    return std::min({left, round_up(wanted, wire::chunk_unit), port.link->traits.max_chunk});
  }

  // Until the other links would have landed everything.
  [[nodiscard]] double time_without(const Port& port) const noexcept {
    const double others = total_rate_ - port.gauge.rate(now_);
    if (links_ < 2 || others <= 0) return never_done;
    return static_cast<double>(backlog_ + total_in_flight_ - port.gauge.in_flight()) / others;
  }

  // Null if the chunk is better off waiting.
  Port* choose(const Op& op, std::uint64_t left) const {
    const int node = op.transfer->node;
    const auto time_of = [&](const Port& port) {
      const bool far =
          node != rail::any_node && port.link->node != rail::any_node && port.link->node != node;
      return port.gauge.time_for(std::min(left, least_chunk), now_) + (far ? far_node_penalty : 0);
    };
    double soonest = never_done;
    channel_.ports.for_each([&](const Port& port) {
      if (is_usable(port) && suits(port, op)) soonest = std::min(soonest, time_of(port));
    });
    Port* best = nullptr;
    double best_time = never_done;
    channel_.ports.for_each([&](Port& port) {
      if (!is_open(port) || !suits(port, op)) return;
      const double time = time_of(port);
      if (time < best_time && time <= std::max(soonest, time_without(port))) {
        best = &port;
        best_time = time;
      }
    });
    return best;
  }

  // False if the link is busy.
  bool put(Port& port, const Op& op, Flight flight) {
    port.gauge.make_room();
    const wire::Chunk flagged{flight.chunk.receive, flight.chunk.offset | wire::wants_receipt};
    port.refused_chunk = !hand_over(engine_, port, op, flagged, flight.length);
    if (port.refused_chunk) return false;
    total_rate_ -= port.gauge.rate(now_);
    launch(engine_, port, flight);
    total_rate_ += port.gauge.rate(now_);
    engine_.holding = true;
    total_in_flight_ += flight.length;
    sent_ += flight.length;
    ++chunks_;
    return true;
  }

  // As much of it as the link takes in one chunk. Returns how much that is.
  std::size_t repeat(Port& port, const Op& op, Flight flight) {
    flight.length = std::min(flight.length, port.link->traits.max_chunk);
    if (!put(port, op, flight)) return 0;
    port.link->traffic->repeated += flight.length;
    return flight.length;
  }

  // Each of these returns whether there is any point in going on.

  bool send_redone() {
    if (channel_.redo.empty()) return false;
    Flight& flight = channel_.redo.front();
    if (const Op* const op = find_sender(engine_, channel_, flight)) {
      Port* const port = choose(*op, flight.length);
      if (port == nullptr) return false;
      Flight part = flight;
      part.length =
          ready_for(engine_, *port, *op, flight.chunk.offset, chunk_for(*port, flight.length));
      if (part.length == 0) return false;
      const std::size_t length = repeat(*port, *op, part);
      flight.chunk.offset += length;
      flight.length -= length;
      if (flight.length != 0) return true;
    }
    channel_.redo.pop();
    return true;
  }

  bool send_fresh() {
    Transfer* const transfer = channel_.pulled.first();
    if (transfer == nullptr || !channel_.redo.empty()) return false;
    const std::uint64_t left = transfer->end - transfer->cursor;
    const Op& op = *transfer->op;
    Port* const port = choose(op, left);
    if (port == nullptr) return false;
    const Flight flight{
        .op = op.id(),
        .chunk = {.receive = op.remote_id, .offset = transfer->cursor},
        .length = ready_for(engine_, *port, op, transfer->cursor, chunk_for(*port, left))};
    if (flight.length == 0) return false;
    if (!put(*port, op, flight)) return true;
    backlog_ -= std::min(backlog_, flight.length);
    count_chunk_sent(*port, *transfer, flight.length);
    probe_idle_links(op, flight);
    return true;
  }

  void probe_idle_links(const Op& op, Flight flight) {
    flight.covered = true;
    flight.length = std::min(flight.length, least_chunk);
    channel_.ports.for_each([&](Port& port) {
      const bool left_out = port.gauge.flights.empty() && port.gauge.measured() &&
                            port.gauge.time_for(least_chunk, now_) > time_without(port);
      if (is_open(port) && left_out && now_ - port.gauge.last_active() >= between_probes &&
          suits(port, op) &&
          ready_for(engine_, port, op, flight.chunk.offset, flight.length) == flight.length) {
        repeat(port, op, flight);
      }
    });
  }

  // The open link that would land it first.
  Port* quickest_besides(const Port& late, std::size_t length) const noexcept {
    Port* best = nullptr;
    channel_.ports.for_each([&](Port& port) {
      if (&port == &late || !is_open(port)) return;
      if (best == nullptr || wait_on(port, length) < wait_on(*best, length)) best = &port;
    });
    return best;
  }
  [[nodiscard]] double wait_on(const Port& port, std::size_t more) const noexcept {
    return std::max(port.gauge.time_for(more, now_), port.gauge.stall(now_));
  }

  // The copies join the queue of what is to go again, which goes first.
  void copy_late_chunks_of(Port& port) {
    if (port.gauge.flights.empty()) return;
    const Port* const other = quickest_besides(port, least_chunk);
    if (other == nullptr) return;
    const double rate = port.gauge.rate(now_);
    const double stall = port.gauge.stall(now_) - Gauge::nanoseconds(port.gauge.round_trip);
    std::size_t ahead = 0;
    std::size_t copied = 0;
    for (Flight& flight : port.gauge.flights) {
      ahead += flight.length;
      const double wait = std::max(static_cast<double>(ahead) / rate, stall);
      if (flight.covered || wait <= (2 * wait_on(*other, copied + flight.length)) + copy_margin) {
        continue;
      }
      channel_.redo.push(flight);
      flight.covered = true;
      copied += flight.length;
    }
  }

  Engine& engine_;
  Channel& channel_;
  const Time now_;
  std::size_t links_ = 0;
  double total_rate_ = 0;
  std::size_t total_in_flight_ = 0;
  std::size_t backlog_ = 0;
  std::size_t sent_ = 0;
  int chunks_ = 0;
};

}  // namespace

bool stripe_chunks(Engine& engine, Channel& channel) {
  Striper striper(engine, channel);
  striper.copy_late_chunks();
  striper.send_backlog();
  if (striper.sent_any()) engine.wake(channel, engine.now + brisk_check);
  return striper.sent_any();
}

}  // namespace polyrail::engine
