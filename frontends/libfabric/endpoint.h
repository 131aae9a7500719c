// A reliable datagram endpoint: one polyrail endpoint, and where its completions go.
// endpoint.cpp sets it up, posting.cpp starts its operations and delivery.cpp reports their ends.
// transfers.h names the rest.
#pragma once

#include <polyrail/endpoint.h>
#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "address_vector.h"
#include "completion_queue.h"
#include "counter.h"
#include "domain.h"
#include "object.h"
#include "peer_map.h"
#include "pending.h"
#include "remote_cache.h"

namespace polyrail::fi {

// Ours, among libfabric's flags: no entry for a success, whatever the queue. It marks fi_inject_*.
inline constexpr std::uint64_t unreported = std::uint64_t{1} << 63U;

constexpr Level level_for(std::uint64_t flags) {
  if ((flags & FI_MATCH_COMPLETE) != 0) return Level::matched;
  return (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)) != 0 ? Level::delivered
                                                                      : Level::reusable;
}

// One kind of operation: sends, receives, reads or writes.
struct Route {
  bool open = false;  // the endpoint is enabled, and has the capability
  // Also, with the default flags, an operation needs no lock and no copy, and ends in a plain
  // entry.
  bool express = false;
  std::uint64_t implied = 0;  // FI_COMPLETION, unless completion is selective
  Use<CompletionQueue> queue;
  Use<Counter> counter;
};

class Endpoint : public Object<Endpoint, fid_ep> {
 public:
  Endpoint(Domain& owner, const fi_info* info, void* context);

  void bind(fid_t other, std::uint64_t flags);
  void control(int command, void* argument);
  void close();

  // All that follows needs the domain's lock.

  // Fills a spare operation in, and has `start` post it. `kind` gives the flags of its completion.
  template <typename Start>
  ssize_t post(const Route& route, std::uint64_t kind, void* context, std::uint64_t flags,
               Start start) noexcept {
    if (!route.open || !operations.has_spare()) {
      if (const int error = prepare(route); error != 0) return error;
    }
    const bool reported = ((flags | route.implied) & (FI_COMPLETION | unreported)) == FI_COMPLETION;
    Pending& operation =
        operations.describe_spare(context, kind, reported, reported && !route.counter);
    return guarded([&] { return posted(start(operation)); });
  }
  // Takes the spare operation, if the library has.
  [[gnu::always_inline]] ssize_t posted(Request request) noexcept {
    if (!request) [[unlikely]]
      return refuse_post(request.status);
    operations.take_spare(request);
    return 0;
  }
  // Gives 0 once `route` can take an operation.
  int prepare(const Route& route) noexcept;
  // Throws for GPU memory, which we ourselves cannot copy.
  void require_host_memory(ConstBytes buffer) const;
  // For FI_INJECT: a copy that lasts as long as the operation.
  Bytes keep_copy(Pending& operation, std::span<const iovec> parts) const;
  int refuse_post(Status status) noexcept;

  [[gnu::always_inline]] Batch poll(std::size_t most) noexcept {
    return native.poll({polled_.data(), std::min(most, polled_.size())});
  }
  // Polls, and delivers.
  void progress() noexcept;
  // Puts a completion into its queue and counter.
  void deliver(const Completion& completion) noexcept;
  [[nodiscard]] fi_addr_t source_of(const Completion& completion) const noexcept;

  [[nodiscard]] bool has_one_queue() const noexcept {
    return !sends.queue || !receives.queue || sends.queue == receives.queue;
  }
  int wait_descriptor();
  // Whether that descriptor will now be readable by the time of the next completion.
  bool arm() noexcept;
  // Has the counters of remote reads and writes count those of this region.
  void follow(const Region& region);
  void stop_following(const Region& region) noexcept;

  const Use<Domain> domain;
  Lock& lock;
  const std::uint64_t capabilities;
  // Only with FI_HMEM is the CUDA driver asked about each buffer.
  const MemoryKind memory = (capabilities & FI_HMEM) != 0 ? MemoryKind::detect : MemoryKind::host;
  polyrail::Endpoint native;
  PeerMap peers{native};
  PendingPool operations;
  std::uint64_t transmit_flags = 0;
  std::uint64_t receive_flags = 0;
  Level level = Level::reusable;  // of `transmit_flags`
  Route sends;
  Route receives;
  Route reads;
  Route writes;

  const bool fenced;  // reads, writes and atomics are to keep their order
  std::size_t min_multi_receive = 64;
  RemoteCache remotes{native};

 private:
  void bind_queue(CompletionQueue& queue, std::uint64_t flags);
  void bind_counter(Counter& counter, std::uint64_t flags);
  void enable();
  void disable() noexcept;
  void choose_ways() noexcept;
  [[nodiscard]] std::array<Reporter*, 8> reporters() const noexcept;  // some are null
  [[nodiscard]] const Route& route_of(const Pending& operation) const noexcept;

  bool enabled_ = false;
  int descriptor_ = -1;
  Use<AddressVector> addresses_;
  Use<EventQueue> events_;
  Use<Counter> remote_reads_;
  Use<Counter> remote_writes_;
  std::array<Completion, 64> polled_;
};

}  // namespace polyrail::fi
