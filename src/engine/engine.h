// The protocol's state for one endpoint, and the pass that drives it.
//
// The engine makes no system call and reads no clock: rails move its frames, and its caller tells
// it the time, also on request. Each job is a file of functions over this state. One thread at a
// time may call them.
#pragma once

#include <polyrail/insight.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <new>
#include <string_view>
#include <utility>
#include <vector>

#include "base/list.h"
#include "base/log.h"
#include "base/time.h"
#include "engine/channel.h"
#include "engine/heap_watch.h"
#include "engine/import_table.h"
#include "engine/matching.h"
#include "engine/op_pool.h"
#include "engine/peers.h"
#include "memory/region_table.h"
#include "rail/rail.h"

namespace polyrail::engine {

// Posted and not yet taken from the completion queue. Past this, posting gives `busy`.
inline constexpr std::size_t max_operations = std::size_t{1} << 22U;

struct Options {
  wire::Card card;
  std::vector<rail::Rail*> rails;
  Duration peer_timeout{};
  std::uint64_t eager_credit = 0;    // bytes
  std::size_t max_strangers = 1024;  // past this the oldest is dropped; a real peer dials again
  // How much payload of peers that close may lie in memory of our own.
  std::uint64_t stash_limit = UINT64_MAX;
  wire::NonceSeed nonce_seed{};  // random, and known to nobody else
  bool cuda_ipc = true;
  bool strict = false;
  bool announce_events = false;
  bool announce_losses = false;
  bool relayed = false;
  // The time, to within a few milliseconds, even if the process has just been stopped for long.
  std::function<Time()> clock = [] { return Time{}; };
  // Gives freed memory back to the system.
  std::function<void()> trim_heap = [] {};
  // The NUMA node of a buffer. Asked only where the links of a channel differ in theirs.
  std::function<int(const std::byte*)> node_of{};
  device::Copier* copier = nullptr;  // needed once any op or region has GPU memory
};

struct Engine final : rail::Sink, Pinned {
  Engine(Options given, const Log& given_log, memory::RegionTable& given_regions);
  ~Engine() { bury(); }

  // Polls the rails and does the work that results. `messages` is how many matched ones the caller
  // can use: the rest stay in the rails, which is cheaper than storing them unmatched.
  // Returns whether anything happened.
  bool progress(std::size_t messages) noexcept;
  // Sends what posting has queued.
  void settle() noexcept {
    if (!restless.empty()) pump_all();
  }
  // Does what is due at `now`. Call progress() first, so that what has arrived is not taken for
  // silence, and again afterwards.
  void run_timers() noexcept;
  [[nodiscard]] Time next_deadline() const noexcept;

  [[nodiscard]] bool has_news() const noexcept { return tray_next != tray || !completions.empty(); }
  [[nodiscard]] bool has_room() const noexcept {
    return ops.has_spare() || ops.capacity() - unmatched.size() < max_operations;
  }
  // Whether there is room, and then the next ops.acquire() does not throw.
  [[nodiscard]] bool reserve_op() {
    if (!has_room()) return false;
    ops.reserve();
    return true;
  }
  [[nodiscard]] std::uint32_t granted_credit() const noexcept {
    return static_cast<std::uint32_t>(options.eager_credit / wire::credit_unit);
  }
  Time read_clock() { return now = std::max(now, options.clock()); }
  // Gets the channel a turn in the current or next pass.
  void stir(Channel& channel) noexcept {
    if (!channel.ended) restless.include(channel);
  }
  void wake(Channel& channel, Time at);

  Options options;
  const Log& log;
  memory::RegionTable& regions;  // the context's, which other engines share
  Time now{};                    // set by the caller; may be a few milliseconds old
  Time timing_until{};  // until then, links are being timed, and `now` should be fresh in each pass

  OpPool ops;
  List<Op, InOrder> completions;
  PostedReceives posted;
  UnmatchedMessages unmatched;
  List<Op, Owned> undirected;  // receives from any peer that have been passed over
  PeerTable peers;
  ImportTable imports;

  List<Channel, Working> restless;
  List<Transfer, Working> copying;
  List<Transfer, Working> fencing;
  Time fence_check_at = never;
  List<Port, Owned> strangers;  // oldest first
  std::size_t stranger_count = 0;
  Timers timers;
  std::unique_ptr<Channel> ended;  // a chain, kept until the pass is over
  std::vector<Bytes> scratch;
  rail::Pins pins;  // of that

  std::vector<rail::Stretch> stretches;  // scratch too
  std::shared_ptr<memory::Exposure> recent_region;
  List<Job, Leasing> leasing;
  Time lease_check_at = never;
  std::uint64_t revocations_seen = 0;
  Status unflushed_failure = Status::ok;  // of a channel that has ended since the last flush of all
  std::uint32_t path_queries = 0;

  bool in_pass = false;
  bool unattended = false;      // the service thread drives it
  bool holding = false;         // a rail holds frames until it is flushed, or a GPU is awaited
  bool deferred = false;        // posting left work that needs a pass soon
  std::ptrdiff_t appetite = 0;  // what is left of it in this pass
  // The caller's own array, while it polls. A completion that nothing is queued before may be
  // written straight there.
  Completion* tray = nullptr;
  Completion* tray_next = nullptr;
  Completion* tray_end = nullptr;

  GpuWork gpu;

  std::deque<Event> events;
  std::uint64_t events_missed = 0;
  bool events_announced = false;

  std::uint64_t stashed_bytes = 0;
  HeapWatch heap;
  Time trim_at = never;

  std::uint64_t nonces = 0;
  std::uint64_t incarnations = 0;
  std::size_t channels = 0;
  std::vector<std::string_view> told_of;  // the kinds of fall-back that have been logged
  bool met_other_version = false;
  bool holds_notes = false;
  bool closing = false;
  Time courteous_until = never;   // from then on, closing waits only for what has yet to arrive
  std::uint64_t undelivered = 0;  // with no completion to say so, or while closing
  Status undelivered_because = Status::ok;

 private:
  bool finish_pass() noexcept;
  bool pump_all() noexcept;
  void bury() noexcept;

  void on_accepted(rail::Link& link) override;
  void on_connected(rail::Link& link) override;
  bool on_frame(rail::Link& link, ConstBytes frame) override;
  bool on_ring(rail::Link& link, rail::RingReader& reader) noexcept override;
  void on_chunk(rail::Link& link, const wire::Chunk& chunk, std::size_t length,
                rail::Landing& landing) override;
  void before_landing(rail::Link& link) override;
  void on_fault(rail::Link& link, std::uint64_t owner) override;
  void on_landed(rail::Link& link, const wire::Chunk& chunk, std::size_t length) override;
  void on_lent(rail::Link& link, const wire::Chunk& chunk, std::size_t length,
               rail::Landing& landing) override;
  void on_fetched(rail::Link& link, const wire::Chunk& chunk, std::size_t length,
                  const rail::Landing& landing) override;
  void on_changed(rail::Link& link) override;
  void on_lost(rail::Link& link, rail::Loss loss, std::string_view why) override;
};

inline constexpr std::size_t any_number = PTRDIFF_MAX;  // of messages

[[gnu::always_inline]] inline bool Engine::progress(std::size_t messages) noexcept {
  in_pass = true;
  appetite = static_cast<std::ptrdiff_t>(messages);
  bool worked = false;
  for (rail::Rail* const rail : options.rails) {
    if (!rail->needs_poll) continue;
    try {
      worked |= rail->poll(*this);
    } catch (const std::bad_alloc&) {
      worked = true;  // the rail is as it was, and tries again in the next pass
    }
  }
  if (!restless.empty() || !copying.empty() || holding || ended) worked |= finish_pass();
  in_pass = false;
  deferred = false;
  return worked;
}

}  // namespace polyrail::engine
