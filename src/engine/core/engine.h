// The protocol's state for one endpoint, a part for each layer.
//
// The engine makes no system call and reads no clock: rails move its frames, and its caller tells
// it the time, also on request. One thread at a time may use it.
#pragma once

#include <polyrail/insight.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "engine/core/channel.h"
#include "engine/core/op_pool.h"
#include "engine/core/peers.h"
#include "engine/core/told_once.h"
#include "memory/region_table.h"

namespace polyrail::engine {

struct Options {
  wire::AddressInfo info;
  wire::Origin origin{};
  std::vector<rail::Rail*> rails;
  Duration peer_timeout{};
  std::uint64_t eager_credit = 0;  // bytes
  // Posted and not yet taken from the completion queue. Past this, posting gives `busy`.
  std::size_t max_operations = std::size_t{1} << 22U;
  std::size_t max_strangers = 1024;  // past this the oldest is dropped; a real peer dials again
  // The longest unexpected message that is stashed for a sender that is blocked; 0 for none.
  std::uint64_t fetch_unmatched = 0;
  // How much payload of peers that close or are blocked may lie in memory of our own.
  std::uint64_t stash_limit = UINT64_MAX;
  wire::NonceSeed nonce_seed{};  // random, and known to nobody else
  bool cuda_ipc = true;
  bool strict = false;
  bool announce_events = false;
  bool announce_losses = false;
  bool relayed = false;
  bool quiet_only = false;
  // The time, to within a few milliseconds, even if the process has just been stopped for long.
  std::function<Time()> clock = [] { return Time{}; };
  // The same, where `clock` may be milliseconds behind.
  std::function<Time()> precise_clock = [] { return Time{}; };
  // Gives freed memory back to the system.
  std::function<void()> trim_heap = [] {};
  // Whether memory of the application's can be written without a fault.
  std::function<bool(ConstBytes)> is_writable = [](ConstBytes) { return true; };
  // The NUMA node of a buffer. Asked only where the links of a channel differ in theirs.
  std::function<int(const std::byte*)> node_of{};
  device::Copier* copier = nullptr;  // needed once any op or region has GPU memory
};

struct Engine : Immovable {
  Engine(Options given, const Log& given_log, memory::RegionTable& given_regions);
  ~Engine();

  // Whether the application has a completion to take, beyond an array that is full or closed.
  [[nodiscard]] bool has_news() const noexcept {
    return (output_room != output_size && output_room != 0) || !completions.empty();
  }
  // Whether there is room for another operation. If so, ops.acquire_spare() can follow.
  [[nodiscard]] bool reserve_op() { return ops.has_spare() || grow_ops(); }
  [[nodiscard]] std::uint32_t granted_credit() const noexcept {
    return static_cast<std::uint32_t>(options.eager_credit / wire::credit_unit);
  }
  Time read_clock() { return now = std::max(now, options.clock()); }

  // Gets the channel a turn in the current or next pass.
  void schedule(Channel& channel) noexcept {
    if (!channel.ended) ready_list.include(channel);
    attention = true;
  }
  // Gets the channel a health check in that turn.
  void request_health_check(Channel& channel) noexcept {
    channel.needs_health_check = true;
    schedule(channel);
  }
  // Gets the channel a health check no later than `at`.
  void wake(Channel& channel, Time at) {
    if (at < channel.wake_at && !channel.ended) set_timer(channel, at);
  }
  // A link holds frames back until its rail is flushed, at the end of the pass.
  void request_flush() noexcept { holding = attention = true; }
  void flush_rails() {
    if (!std::exchange(holding, false)) return;
    for (rail::Rail* const rail : options.rails) rail->flush();
  }
  void free_ended_channels() noexcept;

  // Every pass touches these.
  bool in_progress = false;
  bool deferred = false;      // a call left work that needs a pass soon
  bool attention = false;     // the pass has more to do than poll the rails
  bool holding = false;       // the rails have to be flushed
  std::ptrdiff_t budget = 0;  // how many more matched messages this pass may deliver
  // The caller's own array, while it polls. A completion that nothing is queued before may be
  // written straight there.
  Completion* output_next = nullptr;
  std::size_t output_room = 0;
  std::size_t output_size = 0;
  // The id of the op that the caller waits for. Its completion may be written to `output_next`,
  // which clears this.
  std::uint64_t awaited = 0;
  List<Op, InOrder> completions;
  rail::PollSet poll_set;
  OpPool ops;
  PeerTable peers;

  Options options;
  const Log& log;
  memory::RegionTable& regions;  // the context's, which other engines share
  Time now{};                    // set by the caller; may be a few milliseconds old

  TagEngine tag;
  RmaEngine rma;
  BulkEngine bulk;
  StreamEngine stream;
  WireupEngine wireup;

  List<Channel, Working> ready_list;
  Timers timers;
  std::unique_ptr<Channel> ended;  // a chain, kept until the pass is over
  std::size_t channels = 0;
  std::uint64_t incarnations = 0;
  std::vector<Bytes> scratch;
  std::vector<Move> moves;  // scratch for a GPU's copies
  std::shared_ptr<memory::LocalRegion> recent_region;
  std::uint32_t path_queries = 0;
  bool demanded = false;    // a peer has waited for a pass of ours; the runtime clears this
  bool unattended = false;  // the service thread drives it

  std::deque<Event> events;
  std::uint64_t events_missed = 0;
  bool events_announced = false;
  ToldOnce told_of;            // the kinds of fall-back that have been logged
  bool has_lost_rank = false;  // a peer that was a rank of a job has died

  bool closing = false;
  Time courteous_until = never;   // from then on, closing waits only for what has yet to arrive
  std::uint64_t undelivered = 0;  // with no completion to say so, or while closing
  Status undelivered_because = Status::ok;

 private:
  bool grow_ops();
  void set_timer(Channel& channel, Time at);
};

}  // namespace polyrail::engine
