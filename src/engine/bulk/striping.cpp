#include "engine/bulk/striping.h"

#include <algorithm>
#include <limits>

#include "engine/bulk/chunks.h"
#include "engine/bulk/zcopy.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/primary.h"

namespace polyrail::engine {
namespace {

constexpr std::size_t least_chunk = std::size_t{16} << 10U;
// A lent chunk costs a loan, a read and their answers, in which time a fast device moves this much.
constexpr std::size_t least_lent_share = std::size_t{256} << 10U;
// A link that is much slower than the others has little to add, and the rates may be off. So it has
// to land its chunks within this part of the time that they would need.
constexpr double caution = 0.8;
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
    channel.links.for_each([&](LinkState& link_state) {
      link_state.bulk.refused_chunk = false;
      if (!is_usable(link_state)) return;
      ++links_;
      total_rate_ += link_state.stream.estimator.rate(now_);
      total_queued_ += link_state.stream.estimator.queued(now_);
      least_delay_ = std::min(least_delay_, delay_of(link_state));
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
    if (links_ < 2 || now_ < channel_.bulk.late_look_at) return;
    channel_.bulk.late_look_at = now_ + between_looks_for_late_chunks;
    channel_.links.for_each([&](LinkState& link_state) { copy_late_chunks_of(link_state); });
  }

 private:
  // While all links are silent, the primary stands for them. One that is lossless needs no others.
  [[nodiscard]] bool is_usable(const LinkState& link_state) const noexcept {
    return link_state.link == channel_.stream.primary ||
           (is_healthy(link_state) && !channel_.stream.lossless);
  }
  // Staging GPU memory for one link would only hold up those that can reach it.
  [[nodiscard]] bool suits(const LinkState& link_state, const Op& op) const {
    const auto reaches = [&](const LinkState& any) {
      return is_usable(any) && lends(engine_, any, op);
    };
    return !op.gpu || reaches(link_state) || !any_link(channel_, reaches);
  }
  [[nodiscard]] bool is_open(const LinkState& link_state) const noexcept {
    return is_usable(link_state) && !link_state.bulk.refused_chunk &&
           link_state.stream.estimator.has_room(now_);
  }

  // Counts only so far ahead as can make a difference.
  void count_backlog() noexcept {
    backlog_ = channel_.stream.redo.size() * least_chunk;
    int counted = 0;
    channel_.bulk.pulled.find([&](const Turns::Queue& queue) {
      for (const Transfer* transfer = queue.first(); transfer != nullptr && counted < 64;
           transfer = queue.next(*transfer), ++counted) {
        backlog_ += std::min<std::uint64_t>(transfer->end - transfer->cursor, UINT32_MAX);
      }
      return counted == 64;
    });
  }

  static double delay_of(const LinkState& link_state) noexcept {
    return RateEstimator::nanoseconds(link_state.stream.estimator.round_trip()) / 2;
  }
  static std::size_t least_chunk_of(const LinkState& link_state) noexcept {
    return link_state.link->lender != nullptr ? least_lent_share : least_chunk;
  }

  // A link's share is what makes all links finish together.
  [[nodiscard]] std::size_t chunk_for(const LinkState& link_state,
                                      std::uint64_t left) const noexcept {
    const RateEstimator& estimator = link_state.stream.estimator;
    const double rate = estimator.rate(now_);
    const double share = (rate * (static_cast<double>(backlog_) + total_queued_) / total_rate_) -
                         estimator.queued(now_);
    const double in_time = rate * (deadline_of(link_state) - estimator.time_for(0, now_));
    const double wanted =
        std::max(std::min({rate * chunk_time, estimator.proven(), share, in_time}),
                 static_cast<double>(least_chunk_of(link_state)));
    return std::min({left, round_up(static_cast<std::size_t>(wanted), wire::chunk_unit),
                     link_state.link->traits.max_chunk});
  }

  // Gives the time until the other links would have landed everything.
  [[nodiscard]] double time_without(const LinkState& link_state) const noexcept {
    const RateEstimator& estimator = link_state.stream.estimator;
    const double others = total_rate_ - estimator.rate(now_);
    if (links_ < 2 || others <= 0) return never_done;
    return ((static_cast<double>(backlog_) + total_queued_ - estimator.queued(now_)) / others) +
           least_delay_;
  }

  // Gives the time within which the link has to land a chunk, or else slow the transfer down.
  [[nodiscard]] double deadline_of(const LinkState& link_state) const noexcept {
    const bool slow =
        2 * link_state.stream.estimator.rate(now_) * static_cast<double>(links_) < total_rate_;
    return time_without(link_state) * (slow ? caution : 1);
  }

  // Gives the link for the next chunk, or null if that is better off waiting.
  LinkState* choose(const Op& op, std::uint64_t left) const {
    const int node = op.transfer->node;
    const auto time_of = [&](const LinkState& link_state) {
      const bool far = node != rail::any_node && link_state.link->node != rail::any_node &&
                       link_state.link->node != node;
      return link_state.stream.estimator.time_for(std::min(left, least_chunk_of(link_state)),
                                                  now_) +
             (far ? far_node_penalty : 0);
    };
    double soonest = never_done;
    channel_.links.for_each([&](const LinkState& link_state) {
      if (is_usable(link_state) && suits(link_state, op))
        soonest = std::min(soonest, time_of(link_state));
    });
    LinkState* best = nullptr;
    double best_time = never_done;
    channel_.links.for_each([&](LinkState& link_state) {
      if (!is_open(link_state) || !suits(link_state, op)) return;
      const double time = time_of(link_state);
      if (time < best_time && time <= std::max(soonest, deadline_of(link_state))) {
        best = &link_state;
        best_time = time;
      }
    });
    return best;
  }

  // Gives the chunk to the link. Returns false if that is busy.
  bool put(LinkState& link_state, const Op& op, InflightChunk inflight) {
    link_state.stream.estimator.make_room();
    const wire::Chunk flagged{inflight.chunk.receive,
                              inflight.chunk.offset | wire::wants_chunk_ack};
    link_state.bulk.refused_chunk = !hand_over(engine_, link_state, op, flagged, inflight.length);
    if (link_state.bulk.refused_chunk) return false;
    total_queued_ -= link_state.stream.estimator.queued(now_);
    launch(engine_, link_state, inflight);
    total_queued_ += link_state.stream.estimator.queued(now_);
    engine_.request_flush();
    sent_ += inflight.length;
    ++chunks_;
    return true;
  }

  // Sends again as much of the chunk as the link takes in one. Returns how much that is.
  std::size_t repeat(LinkState& link_state, const Op& op, InflightChunk inflight) {
    inflight.length = std::min(inflight.length, link_state.link->traits.max_chunk);
    if (!put(link_state, op, inflight)) return 0;
    link_state.link->traffic->repeated += inflight.length;
    return inflight.length;
  }

  // Each of these returns whether there is any point in going on.

  bool send_redone() {
    if (channel_.stream.redo.empty()) return false;
    const InflightChunk inflight = channel_.stream.redo.front();
    std::size_t done = inflight.length;
    if (const Op* const op = find_sender(engine_, channel_, inflight)) {
      LinkState* const link_state = choose(*op, inflight.length);
      if (link_state == nullptr) return false;
      InflightChunk part = inflight;
      part.length = ready_for(engine_, *link_state, *op, inflight.chunk.offset,
                              chunk_for(*link_state, inflight.length));
      if (part.length == 0) return false;
      done = repeat(*link_state, *op, part);
    }
    count_redone(channel_, done);
    return true;
  }

  bool send_fresh() {
    Turns::Queue& queue = channel_.bulk.pulled.due();
    Transfer* const transfer = queue.first();
    if (transfer == nullptr || !channel_.stream.redo.empty()) return false;
    const std::uint64_t left = transfer->end - transfer->cursor;
    const Op& op = *transfer->op;
    LinkState* const link_state = choose(op, left);
    if (link_state == nullptr) return false;
    const InflightChunk inflight{.op = op.id(),
                                 .chunk = {.receive = op.remote_id, .offset = transfer->cursor},
                                 .length = ready_for(engine_, *link_state, op, transfer->cursor,
                                                     chunk_for(*link_state, left))};
    if (inflight.length == 0) return false;
    if (!put(*link_state, op, inflight)) return true;
    backlog_ -= std::min(backlog_, inflight.length);
    queue.charge(inflight.length);
    count_chunk_sent(*link_state, *transfer, inflight.length);
    probe_idle_links(op, inflight);
    return true;
  }

  void probe_idle_links(const Op& op, InflightChunk inflight) {
    inflight.covered = true;
    inflight.length = std::min(inflight.length, least_chunk);
    channel_.links.for_each([&](LinkState& link_state) {
      const bool left_out = link_state.stream.estimator.inflight().empty() &&
                            link_state.stream.estimator.measured() &&
                            link_state.stream.estimator.time_for(least_chunk_of(link_state), now_) >
                                deadline_of(link_state);
      if (is_open(link_state) && left_out &&
          now_ - link_state.stream.estimator.last_active() >= between_probes &&
          suits(link_state, op) &&
          ready_for(engine_, link_state, op, inflight.chunk.offset, inflight.length) ==
              inflight.length) {
        repeat(link_state, op, inflight);
      }
    });
  }

  // Gives the open link that would land so many bytes first.
  LinkState* quickest_besides(const LinkState& late, std::size_t length) const noexcept {
    LinkState* best = nullptr;
    channel_.links.for_each([&](LinkState& link_state) {
      if (&link_state == &late || !is_open(link_state)) return;
      if (best == nullptr || wait_on(link_state, length) < wait_on(*best, length))
        best = &link_state;
    });
    return best;
  }
  [[nodiscard]] double wait_on(const LinkState& link_state, std::size_t more) const noexcept {
    return std::max(link_state.stream.estimator.time_for(more, now_),
                    link_state.stream.estimator.stall(now_));
  }

  // The copies join the queue of what is to go again, which goes first.
  void copy_late_chunks_of(LinkState& link_state) {
    if (link_state.stream.estimator.inflight().empty()) return;
    const LinkState* const other = quickest_besides(link_state, least_chunk);
    if (other == nullptr) return;
    const double rate = link_state.stream.estimator.rate(now_);
    const double stall = link_state.stream.estimator.stall(now_) -
                         RateEstimator::nanoseconds(link_state.stream.estimator.round_trip());
    // While the others have new chunks to carry, a copy is worth their time only if the link has
    // stalled.
    const double others_finish = time_without(link_state);
    std::size_t ahead = 0;
    std::size_t copied = 0;
    for (InflightChunk& inflight : link_state.stream.estimator.inflight()) {
      ahead += inflight.length;
      const double wait = (static_cast<double>(ahead) / rate) - delay_of(link_state);
      const double copy = wait_on(*other, copied + inflight.length);
      const bool late = stall > (2 * copy) + copy_margin ||
                        wait > (2 * std::max(copy, others_finish)) + copy_margin;
      if (inflight.covered || !late) continue;
      redo_chunk(channel_, inflight);
      copied += inflight.length;
    }
  }

  Engine& engine_;
  Channel& channel_;
  const Time now_;
  std::size_t links_ = 0;
  double total_rate_ = 0;
  double total_queued_ = 0;
  double least_delay_ = never_done;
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
