// A reliable datagram endpoint: one polyrail endpoint, and where its completions go.
// endpoint.cpp sets it up, posting.cpp starts its operations and delivery.h reports their ends.
// transfers.h names the rest.
#pragma once

#include <polyrail/endpoint.h>
#include <rdma/fi_endpoint.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "any_endpoint.h"
#include "pending.h"
#include "remote_cache.h"

namespace polyrail::fi {

constexpr Level level_for(std::uint64_t flags) {
  if ((flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) == 0) [[likely]]
    return Level::reusable;
  return (flags & FI_MATCH_COMPLETE) != 0 ? Level::matched : Level::delivered;
}

class Endpoint final : public Object<Endpoint, fid_ep>, public AnyEndpoint {
 public:
  Endpoint(Domain& owner, const fi_info* info, void* context);

  using AnyEndpoint::bind;
  using AnyEndpoint::control;
  void close();

  // All that follows needs the domain's lock.

  // Whether `route` can take an operation as things are. If not, prepare() may help.
  [[nodiscard]] bool can_post(const Route& route) const noexcept {
    return route.open && operations.has_spare();
  }
  template <typename Start>
  ssize_t post(const Route& route, std::uint64_t kind, void* context, std::uint64_t flags,
               Start start) noexcept {
    const int error = can_post(route) ? 0 : prepare(route);
    return error != 0 ? error : post_prepared(route, kind, context, flags, start);
  }
  // Fills a spare operation in, and has `start` post it. `kind` gives the flags of its completion.
  template <typename Start>
  [[gnu::always_inline]] ssize_t post_prepared(const Route& route, std::uint64_t kind,
                                               void* context, std::uint64_t flags,
                                               Start start) noexcept {
    Pending& operation = operations.spare();
    operation.context = context;
    operation.flags = kind;
    operation.reported = route.reports(flags);
    operation.ending = Pending::Ending::plain;
    try {
      const Request request = start(operation);
      if (!request) [[unlikely]]
        return refuse_post(request.status);
      operations.take(operation, request);
      return 0;
    } catch (...) {
      return refuse_exception();
    }
  }
  // Gives 0 once `route` can take an operation.
  int prepare(const Route& route) noexcept;
  // Throws for GPU memory, which we ourselves cannot copy. Managed memory is then ready to be read.
  void require_host_memory(ConstBytes buffer) const;
  // Makes the copy for FI_INJECT, which lasts as long as the operation.
  Bytes keep_copy(Pending& operation, std::span<const iovec> parts) const;
  int refuse_post(Status status) noexcept;

  [[gnu::always_inline]] Batch poll(std::size_t most) noexcept {
    return native.poll({polled_.data(), std::min(most, polled_.size())});
  }
  void progress() noexcept override;
  // Counts a completion, and has `push` put its entry, if it gets one, into its route's queue.
  // `push` gets the operation, its status, and a function that makes the entry. See delivery.h.
  template <typename Push>
  void deliver(const Completion& completion, Push push) noexcept;
  // Gives the source address for an entry about something that came from this peer.
  [[nodiscard]] fi_addr_t source_of(Peer peer) const noexcept {
    return (capabilities & FI_SOURCE) != 0 ? peers.address_of(peer) : FI_ADDR_NOTAVAIL;
  }

  int wait_descriptor() override;
  bool arm() noexcept override;
  Endpoint* as_sole_source() noexcept override {
    return !sends.queue || !receives.queue || sends.queue == receives.queue ? this : nullptr;
  }
  // Has the counters of remote reads and writes count those of this region.
  void follow(const Region& region);
  void stop_following(const Region& region) noexcept;

  // Only with FI_HMEM is the CUDA driver asked about each buffer.
  const MemoryKind memory = (capabilities & FI_HMEM) != 0 ? MemoryKind::detect : MemoryKind::host;
  polyrail::Endpoint native;
  ReliablePeers peers{native};
  PendingPool operations;

  const bool fenced;  // reads, writes and atomics are to keep their order
  std::size_t min_multi_receive = 64;
  RemoteCache remotes{native};

 private:
  PeerMap& peer_map() noexcept override { return peers; }
  void count_remote_access() override;
  [[nodiscard]] const Route& route_of(const Pending& operation) const noexcept;
  void count(const Pending& operation, Status status) noexcept;
  bool end_specially(Pending& operation, const Completion& completion) noexcept;
  void report_loss(const Completion& loss) noexcept;
  void report_remote_data(const Completion& notification) noexcept;

  int descriptor_ = -1;
  std::array<Completion, 64> polled_;
};

}  // namespace polyrail::fi
